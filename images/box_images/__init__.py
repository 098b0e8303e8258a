"""Builds the kernel, the tools disk and root images from Debian packages."""
