"""Restoring: plan, fetch and materialise."""
