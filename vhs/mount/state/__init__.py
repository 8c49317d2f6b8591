"""The state folder: what this host keeps of each mount."""
