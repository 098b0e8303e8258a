"""The guest link's format, shared by both of its ends. docs/formats.md describes it."""

# Where programs in a box reach the service. It is abstract, so no file needs to exist.
API_SOCKET = "\0box"
