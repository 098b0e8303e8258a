"""The service: lifecycle, catalog, HTTP API, SSH gateway and timers."""
