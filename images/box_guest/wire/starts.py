"""The records of started programs, as the guest's kernel lays them in its ring."""

import struct

RING_SIZE = 256 * 1024
# Before each record: its length, in which BUSY marks one that is still being written. Records align to 8.
RING_HEADER, BUSY = struct.Struct("<I4x"), 1 << 31
# Monotonic nanoseconds, user, process, program, and the full length of all arguments but the last.
RECORD = struct.Struct("<QI4x4xI16sQ")
# Then come the arguments, each ending in a NUL: this much of all but the last, and this much of that.
MAX_ARGUMENTS = MAX_LAST_ARGUMENT = 1024
