"""Write files atomically, and read them with errors that name them."""
