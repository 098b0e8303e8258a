"""Boxes' disks on this host."""
