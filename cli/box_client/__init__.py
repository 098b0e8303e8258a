"""The wire types of Box's API, and a client for it. Nothing here loads the service."""
