"""Triton: its repositories and configs, and a model as it serves one."""
