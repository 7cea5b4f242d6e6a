"""Scripts that run in a framework's own interpreter, and so import nothing of fixturegen."""
