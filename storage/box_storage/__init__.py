"""Volumes, their snapshots, and the archive in a bucket."""
