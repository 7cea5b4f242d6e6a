"""Reads a model's graph and runs it."""
