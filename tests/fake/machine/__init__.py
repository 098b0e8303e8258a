"""What stands behind a fake VM: the real agent in namespaces, and a keeper that stores its files.

It starts for every box, so it imports nothing but the standard library and `box_guest`.
"""
