"""Work on snapshots that already exist: listing, checking, naming, copying and collecting them."""
