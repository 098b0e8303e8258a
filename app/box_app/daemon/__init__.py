"""Builds the layers in order, runs the timers, and shuts down."""
