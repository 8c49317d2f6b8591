"""Packs: the objects that hold frames of chunks and pages."""
