"""Turns a credential into a caller, and limits what one caller can attempt."""
