"""`fixturegen inspect`: what models, tensors and fixtures hold."""
