"""Runs functions in child processes, where a crash or a hang harms nothing else."""
