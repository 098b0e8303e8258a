"""Keeps what the box has started, and what was killed for lack of memory, until the host collects it.

The kernel itself copies each program's arguments into a ring, so the shortest-lived is seen whole, and the
agent does nothing for each. The process connector gives only a process id, which is stale by then.
"""

import contextlib
import mmap
import os
import re
import time

from box_guest import bpf, messages
from box_guest.bpf import FRAME, R0, R1, R2, R3, R4, R6, R7, R8, R9
from box_guest.messages import Message
from box_guest.wire.starts import MAX_ARGUMENTS, MAX_LAST_ARGUMENT, RECORD, RING_SIZE
from box_guest.wire.streams import Stream

# The kernel's functions, by their numbers in linux/bpf.h.
LOOK_UP, CLOCK, THIS_CPU, USER_AND_GROUP, PROGRAM_NAME = 1, 5, 8, 15, 16
READ, READ_STRING, IDS_IN_NAMESPACE, OUTPUT, THIS_TASK, REGISTERS = 112, 114, 120, 130, 158, 175
STACK_POINTER, NO_WAKE_UP = 152, 1
# Each CPU has a slot: how many records did not fit in the ring, then room to put one together.
DROPPED, TIME, USER, IDS, NAME, LENGTH, ARGUMENTS = 0, 8, 16, 24, 32, 48, 56
SLOT_SIZE = ARGUMENTS + MAX_ARGUMENTS + MAX_LAST_ARGUMENT

KILL = re.compile(rb"ut of memory.*: Killed process \d+ \((.*)\) total-vm:\d+kB, anon-rss:(\d+)kB")
MAX_KILLS = 100
MAX_LOG_LINES = 5000


class ProcessAudit:
    def __init__(self, init_pid: int) -> None:
        cpus = os.cpu_count() or 1
        ring = bpf.create_map(bpf.RING, 0, 0, RING_SIZE)
        slots = bpf.create_map(bpf.ARRAY, 4, SLOT_SIZE, cpus, bpf.MAPPABLE)
        bpf.attach(b"sched_process_exec", _program(ring, slots, os.stat(f"/proc/{init_pid}/ns/pid")))
        self._drops = memoryview(mmap.mmap(slots, cpus * SLOT_SIZE)).cast("Q")[:: SLOT_SIZE // 8]
        self._taken = memoryview(mmap.mmap(ring, mmap.PAGESIZE)).cast("Q")
        # A page with how much has been written, then the ring twice over, so that no read need wrap.
        self._ring = mmap.mmap(ring, mmap.PAGESIZE + 2 * RING_SIZE, prot=mmap.PROT_READ, offset=mmap.PAGESIZE)
        self._written = memoryview(self._ring).cast("Q")
        self._drops_told = 0
        self._kills: list[Message] = []
        self._kernel_log = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
        os.lseek(self._kernel_log, 0, os.SEEK_END)

    async def hand_over(self, stream: Stream, _: Message) -> None:
        """Forgets only what the host says that it has."""
        self._read_kernel_log()
        taken, drops, kills = self._taken[0], sum(self._drops), len(self._kills)
        start = mmap.PAGESIZE + taken % RING_SIZE
        records = self._ring[start : start + self._written[0] - taken]
        dropped = drops - self._drops_told
        messages.send(stream, size=len(records), now=time.monotonic_ns(), dropped=dropped, kills=self._kills)
        if records or dropped or kills:
            await stream.write(records)
            self._taken[0] = taken + (await messages.receive(stream))["taken"]
            self._drops_told = drops
            del self._kills[:kills]

    def _read_kernel_log(self) -> None:
        with contextlib.suppress(BlockingIOError):
            for _ in range(MAX_LOG_LINES):
                with contextlib.suppress(BrokenPipeError):  # Some lines have been overwritten.
                    found = KILL.search(os.read(self._kernel_log, 8192))
                    if found and len(self._kills) < MAX_KILLS:
                        program = found[1].decode(errors="replace")[:100]
                        self._kills.append({"program": program, "memory": int(found[2]) * 1024})


def _program(ring: int, slots: int, namespace: os.stat_result) -> bytes:
    """Runs as an exec succeeds. The new stack holds the number of arguments, then where each begins."""
    slot, stack, last, length = R6, R7, R8, R9
    count_at, first_at, last_at, cpu_at = -32, -24, -16, -8
    record = (
        bpf.copy(slot, R0),
        bpf.call(CLOCK) + bpf.store(slot, TIME, R0),
        bpf.call(USER_AND_GROUP) + bpf.store(slot, USER, R0),
        bpf.put(R1, namespace.st_dev) + bpf.put(R2, namespace.st_ino),
        bpf.copy(R3, slot, IDS) + bpf.put(R4, 8) + bpf.call(IDS_IN_NAMESPACE),
        bpf.copy(R1, slot, NAME) + bpf.put(R2, 16) + bpf.call(PROGRAM_NAME),
        # Where the first argument begins, and the last. The environment, which follows, is never read.
        bpf.call(THIS_TASK) + bpf.copy(R1, R0) + bpf.call(REGISTERS) + bpf.load(stack, R0, STACK_POINTER),
        bpf.copy(R1, FRAME, count_at) + bpf.put(R2, 16) + bpf.copy(R3, stack) + bpf.call(READ),
        bpf.load(R3, FRAME, count_at) + bpf.multiply(R3, 8) + bpf.add(R3, stack),
        bpf.copy(R1, FRAME, last_at) + bpf.put(R2, 8) + bpf.call(READ) + bpf.load(last, FRAME, last_at),
        # All arguments but the last.
        bpf.load(R3, FRAME, first_at) + bpf.copy(length, last) + bpf.subtract(length, R3),
        bpf.store(slot, LENGTH, length),
        bpf.unless(length, bpf.AT_MOST, MAX_ARGUMENTS, bpf.put(length, MAX_ARGUMENTS)),
        bpf.copy(R1, slot, ARGUMENTS) + bpf.copy(R2, length) + bpf.call(READ),
        # The last.
        bpf.copy(R1, slot, ARGUMENTS) + bpf.add(R1, length) + bpf.put(R2, MAX_LAST_ARGUMENT),
        bpf.copy(R3, last) + bpf.call(READ_STRING),
        bpf.unless(R0, bpf.SIGNED_ABOVE, 0, bpf.put(R0, 0)) + bpf.add(length, R0),
        # Into the ring, or into the count of those that did not fit.
        bpf.put(R1, ring, is_map=True) + bpf.copy(R2, slot, TIME) + bpf.copy(R3, length, RECORD.size),
        bpf.put(R4, NO_WAKE_UP) + bpf.call(OUTPUT),
        bpf.unless(
            R0, bpf.EQUAL, 0, bpf.load(R1, slot, DROPPED), bpf.increase(R1, 1), bpf.store(slot, DROPPED, R1)
        ),
    )
    find_slot = (
        bpf.call(THIS_CPU) + bpf.store(FRAME, cpu_at, R0),
        bpf.put(R1, slots, is_map=True) + bpf.copy(R2, FRAME, cpu_at) + bpf.call(LOOK_UP),
    )
    return b"".join(find_slot) + bpf.unless(R0, bpf.EQUAL, 0, *record) + bpf.end()
