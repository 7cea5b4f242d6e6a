"""`fixturegen test`: a build and then a replay, from a model and a URL."""
