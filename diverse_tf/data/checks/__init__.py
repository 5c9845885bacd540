"""Check the data for signs that an audit would not mean what the user expects."""
