"""`fixturegen record`: stores what a running server answers, with its noise measured."""
