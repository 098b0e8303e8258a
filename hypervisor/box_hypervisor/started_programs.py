"""Reads a guest's records of the programs that it has started. They may hold anything."""

from typing import NamedTuple

from box_guest.wire.starts import BUSY, MAX_ARGUMENTS, MAX_LAST_ARGUMENT, RECORD, RING_HEADER
from box_hypervisor.errors import GuestUnreachable

CUT = "…"


class Start(NamedTuple):
    seconds_ago: float
    uid: int
    pid: int | None  # None in a container, which numbers its own.
    program: str
    arguments: list[str]


def parse(records: bytes, now: int) -> tuple[list[Start], int]:
    """Also returns how many bytes they took up."""
    starts, position = [], 0
    while position + RING_HEADER.size <= len(records):
        (length,) = RING_HEADER.unpack_from(records, position)
        if length & BUSY:
            break
        begin = position + RING_HEADER.size
        position = begin + -(-length // 8) * 8
        if not 0 <= length - RECORD.size <= MAX_ARGUMENTS + MAX_LAST_ARGUMENT or position > len(records):
            raise GuestUnreachable("The box's agent sent a malformed list of processes.")
        then, uid, pid, program, leading_size = RECORD.unpack_from(records, begin)
        arguments = _arguments(records[begin + RECORD.size : begin + length], leading_size)
        starts.append(
            Start((now - then) / 1e9, uid, pid or None, _text(program.partition(b"\0")[0]), arguments)
        )
    return starts, position


def _arguments(data: bytes, leading_size: int) -> list[str]:
    kept = min(leading_size, MAX_ARGUMENTS)
    leading = _text(data[:kept]) + (f"{CUT}\0" if leading_size > kept else "")
    last = _text(data[kept:-1]) + (CUT if len(data) - kept == MAX_LAST_ARGUMENT else "")
    return (leading + last).split("\0")


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")
