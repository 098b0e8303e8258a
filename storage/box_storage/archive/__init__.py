"""Checkpoints in a bucket. docs/formats.md specifies what is stored."""
