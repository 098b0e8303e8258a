"""Hosts that share a PostgreSQL database and a bucket, and act as one service."""
