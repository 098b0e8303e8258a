"""Brings boxes back from the bucket alone."""
