"""Work in a running box: commands, sessions, files and ports."""
