"""Manifests: the trees of pages that list a snapshot's entries."""
