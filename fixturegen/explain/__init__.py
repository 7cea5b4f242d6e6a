"""Says what models, tensors and fixtures hold, and how two of them differ."""
