"""What a box is: its record, its states, the changes that it can take, and the registry of them all."""
