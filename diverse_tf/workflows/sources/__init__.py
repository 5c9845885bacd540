"""The ways to get equally good models. `measure` makes an `Audit` of any of them."""
