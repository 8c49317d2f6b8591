"""Getting space back, beside running saves and other collectors."""
