"""The driver for QEMU's microvm machine."""
