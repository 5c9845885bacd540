"""What the verbs return, and opening it again from a folder."""
