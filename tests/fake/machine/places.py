"""What the keeper and the guest share. It all lies over /sys, which puts the host's own out of reach."""

from pathlib import Path

SHARED = Path("/sys")
DISK = SHARED / "disk"
# What is saved as RAM: the box's /run and /dev/shm, and what its agent has been told.
MEMORY = SHARED / "memory"
TOLD = MEMORY / "told.json"
TOOLS = SHARED / "tools"
# Where a test holds steps, and says how far it has put the clock forward.
CONTROLS = SHARED / "controls"
CLOCK_LEAD = "clock.lead"
# An image with this file has the host's programs.
HOST_PROGRAMS = "usr/.host"

# The keeper's sockets, in the machine's folder, and that of the process which passes for the VM.
MONITOR_SOCKET, LINK_SOCKET, PROCESS_SOCKET = "monitor.sock", "link.sock", "process.sock"
