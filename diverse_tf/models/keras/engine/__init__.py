"""This package evaluates many modulations of one network, compiled and in batches."""
