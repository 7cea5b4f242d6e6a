"""Writes what other tools read: Triton repositories, perf_analyzer data and .proto files."""
