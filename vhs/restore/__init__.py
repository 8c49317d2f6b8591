"""The restore of a snapshot: plan, fetch and materialise."""
