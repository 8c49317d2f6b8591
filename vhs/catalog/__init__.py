"""What a repository holds: its roots, the markers that list them, and the protocol that commits them."""
