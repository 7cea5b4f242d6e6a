"""`fixturegen diff`: how two trees, cases or files differ."""
