"""What differs between two checkpoints, of one box or of two."""
