"""What users give to many commands, parsed and checked: numbers, durations, paths and patterns."""
