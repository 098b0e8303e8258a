"""A fake VM driver and a fake clock, on which the real service runs quickly. See docs/testing.md."""
