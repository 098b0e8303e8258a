"""Keeps the bucket in step with this host, and fetches from it."""
