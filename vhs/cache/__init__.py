"""What a host remembers. Any of it can be deleted or damaged at any moment, and only speed suffers."""
