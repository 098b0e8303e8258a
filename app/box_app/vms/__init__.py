"""A box's VM process and the agent in it: loading, provisioning, freezing and ending them."""
