"""Reads the files that users bring, one kind in each module."""
