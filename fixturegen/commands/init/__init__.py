"""`fixturegen init`: a config that fits a zoo."""
