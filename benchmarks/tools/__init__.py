"""vhs and its peers behind one interface, each with its best flags."""
