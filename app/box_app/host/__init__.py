"""What this host has: its room, its accelerator, its images and the files of its VMs."""
