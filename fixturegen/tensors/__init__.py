"""Tensors as bytes, protobuf messages and arrays, and how two of them compare."""
