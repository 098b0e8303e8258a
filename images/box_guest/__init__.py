"""The agent: process 1 of every VM. It runs on the tools disk's Python, with the standard library only."""
