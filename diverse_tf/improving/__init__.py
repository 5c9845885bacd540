"""Define the goals of `improve`, steer toward them, and choose among the models found."""
