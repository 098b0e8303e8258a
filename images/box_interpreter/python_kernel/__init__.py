"""What runs in the process of the Python kernel."""
