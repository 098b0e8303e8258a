"""The `box` command inside a box. It runs as the user, on the tools disk's Python."""
