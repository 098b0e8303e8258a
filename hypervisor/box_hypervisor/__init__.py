"""Starts, saves and resumes VMs; their network; the host's end of the guest link."""
