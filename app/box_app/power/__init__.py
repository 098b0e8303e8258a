"""Moves a box between running, asleep and stopped, and says when it is idle."""
