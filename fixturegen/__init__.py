"""Verified request and response fixtures for ONNX model servers.

The names in `__all__` are the public API. Everything else is private.
"""

import os

# Before anything can import ONNX Runtime. Worker processes inherit it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
