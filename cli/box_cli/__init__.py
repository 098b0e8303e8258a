"""The `box` command."""
