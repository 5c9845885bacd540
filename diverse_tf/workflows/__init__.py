"""One file for each verb, and the steps that the verbs share."""
