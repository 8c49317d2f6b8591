"""The relations between snapshots: their log, their family tree and their differences."""
