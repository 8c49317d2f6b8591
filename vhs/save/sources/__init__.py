"""What a save can read from this host's disks: directories, images, overlays and sparse diffs."""
