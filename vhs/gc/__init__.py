"""Garbage collection, which frees space beside running saves and other collectors."""
