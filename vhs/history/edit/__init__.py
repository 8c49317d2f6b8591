"""`edit`: changes to a snapshot with no restore and no mount."""
