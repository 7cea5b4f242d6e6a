"""Finds the models and data sets in a folder."""
