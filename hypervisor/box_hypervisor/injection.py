"""Makes a system call in another process, by way of ptrace. It needs the rights that a debugger does."""

import contextlib
import ctypes
import os
import signal
from collections.abc import Iterator

from box_hypervisor import linux, mappings

CONTINUE, GET_REGISTERS, SET_REGISTERS, DETACH, TO_NEXT_CALL = 7, 12, 13, 17, 24
SEIZE, INTERRUPT = 0x4206, 0x4207
# With these options, stops at a call are told apart from signals, and a crash here takes the process along.
MARK_CALLS, KILL_ON_EXIT = 0x1, 0x100000
AT_CALL, INTERRUPTED = signal.SIGTRAP | 0x80, signal.SIGTRAP | 0x8000
ANY_CHILD = 0x40000000
SYSCALL_INSTRUCTION = b"\x0f\x05"

# Places in x86-64's user_regs_struct.
Registers = ctypes.c_int64 * 27
RAX, ORIG_RAX, RIP = 10, 15, 16
ARGUMENTS = (14, 13, 12, 7, 9, 8)


class Tracee:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._registers = Registers()
        linux.ptrace(GET_REGISTERS, pid, ctypes.addressof(self._registers))
        vdso = mappings.find(pid, "[vdso]")
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            code = os.pread(memory.fileno(), vdso.size, vdso.address)
        self._instruction = vdso.address + code.index(SYSCALL_INSTRUCTION)

    def call(self, number: int, *arguments: int) -> None:
        registers = Registers(*self._registers)
        # The -1 keeps the kernel from restarting the call that was interrupted.
        registers[RAX], registers[ORIG_RAX], registers[RIP] = number, -1, self._instruction
        for place, argument in zip(ARGUMENTS, arguments, strict=False):
            registers[place] = argument
        linux.ptrace(SET_REGISTERS, self._pid, ctypes.addressof(registers))
        for _ in ("entry", "exit"):
            linux.ptrace(TO_NEXT_CALL, self._pid)
            _wait(self._pid, AT_CALL)
        linux.ptrace(GET_REGISTERS, self._pid, ctypes.addressof(registers))
        if registers[RAX] < 0:
            raise OSError(-registers[RAX], os.strerror(-registers[RAX]))

    def restore(self) -> None:
        linux.ptrace(SET_REGISTERS, self._pid, ctypes.addressof(self._registers))
        # Only from this kind of stop does the kernel restart the call that was interrupted.
        linux.ptrace(INTERRUPT, self._pid)
        linux.ptrace(CONTINUE, self._pid)
        _wait(self._pid, INTERRUPTED)


@contextlib.contextmanager
def traced(pid: int) -> Iterator[Tracee]:
    """Holds its main thread. Blocks, and must stay on one thread. Any failure ends the process."""
    linux.ptrace(SEIZE, pid, MARK_CALLS | KILL_ON_EXIT)
    try:
        linux.ptrace(INTERRUPT, pid)
        _wait(pid, INTERRUPTED)
        yield (tracee := Tracee(pid))
        tracee.restore()
        linux.ptrace(DETACH, pid)
    except BaseException:
        with contextlib.suppress(ChildProcessError):  # Until its tracer has waited, the id is still its own.
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT | ANY_CHILD)
            os.kill(pid, signal.SIGKILL)
            while os.WIFSTOPPED(os.waitpid(pid, ANY_CHILD)[1]):
                pass
        raise


def _wait(pid: int, expected: int) -> None:
    _, status = os.waitpid(pid, ANY_CHILD)
    if not os.WIFSTOPPED(status) or status >> 8 != expected:
        raise ProcessLookupError("it ended, or was sent a signal")
