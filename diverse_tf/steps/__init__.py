"""The steps that the verbs are made of, a file for each, and the context that they share."""
