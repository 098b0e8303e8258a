"""What is built on boxes: services, timed wakes, network policy, secrets, events and images."""
