"""The methods that DIVERSE is compared with. Each returns a `RashomonSet` under the same rule.

The `seconds` column of its candidates is the time to make and validate each one.
"""
