"""The `box` command."""

# The others spend most of their time on starting and ending.
LONG_RUNNING = ("serve", "mcp")
