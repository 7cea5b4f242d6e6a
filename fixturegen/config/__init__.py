"""fixturegen.toml: its rules, how it is read, and what applies to a case."""
