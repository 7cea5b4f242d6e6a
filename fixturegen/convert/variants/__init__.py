"""Derives a variant of a model, and measures how far it drifts from its source."""
