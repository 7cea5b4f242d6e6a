"""Makes valid inputs for a model that has no test data."""
