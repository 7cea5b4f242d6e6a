"""Turns a trained model into a zoo folder whose outputs are its own framework's."""
