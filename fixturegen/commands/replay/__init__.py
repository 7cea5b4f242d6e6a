"""Sends stored requests to a server, and judges its replies."""
