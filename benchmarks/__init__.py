"""Speed and memory measurements, run by `make bench`."""
