"""Copies of snapshots from one repository to another."""
