"""What the service remembers, in SQLite."""
