"""The guest link's format, shared by both of its ends. docs/formats.md describes it."""
