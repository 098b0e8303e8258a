"""A box as one file: a tar archive, compressed with Zstandard. docs/export.md describes the format."""
