"""HTTP and gRPC connections, TLS and redaction. Nothing here knows a protocol."""
