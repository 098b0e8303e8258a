"""Programs that the service sends into a box and runs there, so that they work with an agent of any age.

They run on the tools disk's Python. Each may import only the standard library, and what is sent with it.
"""
