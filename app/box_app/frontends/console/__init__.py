"""The web console: its log-ins, and the files that a browser loads."""
