"""The strategies that make candidates for a better model. `choice.py` picks one for a goal."""
