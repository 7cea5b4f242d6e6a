"""The build: plans the work, runs it in worker processes and publishes the results."""
