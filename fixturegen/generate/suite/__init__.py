"""A thorough suite: named cases that each probe one thing, and a check of their strength."""
