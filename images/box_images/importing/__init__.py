"""Turns an archive that nobody vouches for into a root image."""
