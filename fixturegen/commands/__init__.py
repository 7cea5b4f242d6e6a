"""One package for each verb, each a short line of steps."""
