"""The compiled trainer, and the recipe that it follows."""
