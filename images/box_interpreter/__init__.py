"""The code interpreter's server, which runs inside a box and drives Jupyter kernels there.

It runs on the box's own Python, which may be as old as 3.10.
"""
