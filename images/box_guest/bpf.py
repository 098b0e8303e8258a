"""Just enough of the kernel's BPF to run a short program at a tracepoint. The tools disk has no compiler."""

import ctypes
import struct

from box_guest import linux

ARRAY, RING = 2, 27
MAPPABLE = 1 << 10
# Registers: a call takes R1 to R5 and answers in R0; R6 to R9 outlast it.
R0, R1, R2, R3, R4, R5, R6, R7, R8, R9, FRAME = range(11)
# The kernel lends its tracing functions only to a program that may be used under the GPL.
LICENCE = b"Dual MIT/GPL"

_CREATE_MAP, _LOAD_PROGRAM, _ATTACH, _RAW_TRACEPOINT = 0, 5, 17, 17
EQUAL, AT_MOST, SIGNED_ABOVE = 0x15, 0xB5, 0x65


def create_map(kind: int, key_size: int, value_size: int, entries: int, flags: int = 0) -> int:
    return linux.bpf(_CREATE_MAP, struct.pack("5I", kind, key_size, value_size, entries, flags))


def attach(tracepoint: bytes, program: bytes) -> int:
    """The program runs for as long as the descriptor is open."""
    buffers = [ctypes.create_string_buffer(each) for each in (program, LICENCE, tracepoint)]
    code_at, licence_at, name_at = map(ctypes.addressof, buffers)
    loaded = linux.bpf(
        _LOAD_PROGRAM, struct.pack("IIQQ", _RAW_TRACEPOINT, len(program) // 8, code_at, licence_at)
    )
    return linux.bpf(_ATTACH, struct.pack("QI", name_at, loaded))


def _instruction(code: int, target: int = 0, source: int = 0, offset: int = 0, number: int = 0) -> bytes:
    return struct.pack("BBhI", code, target | source << 4, offset, number & 0xFFFFFFFF)


def put(target: int, number: int, *, is_map: bool = False) -> bytes:
    return _instruction(0x18, target, is_map, 0, number) + _instruction(0, number=number >> 32)


def copy(target: int, source: int, plus: int = 0) -> bytes:
    return _instruction(0xBF, target, source) + (increase(target, plus) if plus else b"")


def increase(target: int, number: int) -> bytes:
    return _instruction(0x07, target, number=number)


def multiply(target: int, number: int) -> bytes:
    return _instruction(0x27, target, number=number)


def add(target: int, source: int) -> bytes:
    return _instruction(0x0F, target, source)


def subtract(target: int, source: int) -> bytes:
    return _instruction(0x1F, target, source)


def load(target: int, address: int, offset: int) -> bytes:
    return _instruction(0x79, target, address, offset)


def store(address: int, offset: int, source: int) -> bytes:
    return _instruction(0x7B, address, source, offset)


def call(function: int) -> bytes:
    return _instruction(0x85, number=function)


def unless(register: int, comparison: int, number: int, *steps: bytes) -> bytes:
    skipped = b"".join(steps)
    return _instruction(comparison, register, 0, len(skipped) // 8, number) + skipped


def end() -> bytes:
    return put(R0, 0) + _instruction(0x95)
