"""One module for each family of models. Its `CASES` maps a name to a builder of a `Case`."""
