"""The service's settings, and the layout of BOX_HOME."""
