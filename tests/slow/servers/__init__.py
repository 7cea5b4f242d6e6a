"""Real inference servers, and the adapters that make each run an ONNX model."""
