"""The goals of `improve`, the steering toward them, and the choice among the models found."""
