"""How hosts talk to each other."""
