"""Define the results that the verbs return, and load them again from a folder."""
