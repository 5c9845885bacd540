"""Writing files whole, and reading them with errors that name them."""
