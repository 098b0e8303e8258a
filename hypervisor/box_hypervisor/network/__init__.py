"""A VM's network: a namespace with no way out, and the relay that dials for it."""
