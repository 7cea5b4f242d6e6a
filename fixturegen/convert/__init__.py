"""Makes model folders for a zoo, by import or as variants, and times models."""
