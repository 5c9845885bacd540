"""Signs in the rows themselves that an audit would not mean what the user expects."""
