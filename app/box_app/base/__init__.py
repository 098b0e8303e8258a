"""What every layer uses: tasks, the clock, logs, metrics and the mapping of errors."""
