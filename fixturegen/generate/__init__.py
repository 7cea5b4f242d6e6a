"""Makes a case: reads or synthesises its inputs, and verifies or computes its outputs."""
