"""A stand-in model server: both protocols, over HTTP and gRPC."""
