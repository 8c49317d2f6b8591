"""The host service as its callers see it: how to reach it, and what to ask of it."""
