"""The output tree: manifests, hashes and safe updates. It knows no protocol."""
