"""How snapshots relate to each other: their log, their family tree and their differences."""
