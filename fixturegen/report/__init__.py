"""Turns outcomes into console lines and report files."""
