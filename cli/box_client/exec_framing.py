"""The first byte of each binary message on an exec WebSocket that has no terminal."""

STDIN, STDOUT, STDERR, EXIT, STDIN_END = b"\0", b"\1", b"\2", b"\3", b"\4"
