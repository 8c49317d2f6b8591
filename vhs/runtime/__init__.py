"""Threads, cancellation, progress and messages: what a long call needs whatever it does."""
