"""The host service: the processes that serve every mount of one state folder."""
