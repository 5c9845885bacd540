"""This package has one module for each verb, and the steps that the verbs share."""
