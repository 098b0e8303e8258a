"""For each path on its input, prints the length of an answer, and `T` with the text or `D` with a digest."""

import errno
import hashlib
import os
import sys

BLOCK = 1 << 16


def main(most_text: str) -> None:
    for path in sys.stdin.buffer.read().split(b"\0")[:-1]:
        answer = _answer(path, int(most_text))
        sys.stdout.buffer.write(len(answer).to_bytes(4) + answer)


def _answer(path: bytes, most: int) -> bytes:
    if os.path.islink(path):
        return (
            b"T" + data if _is_text(data := os.readlink(path), most) else b"D" + hashlib.sha256(data).digest()
        )
    with open(path, "rb") as file:
        is_small = os.fstat(file.fileno()).st_size <= most
        return (
            b"T" + data if is_small and _is_text(data := file.read(), most) else b"D" + _digest(file.fileno())
        )


def _is_text(data: bytes, most: int) -> bool:
    return len(data) <= most and b"\0" not in data and data.decode(errors="replace").encode() == data


def _digest(fd: int) -> bytes:
    """The same whether zeros are holes or not, and holes are not read."""
    found, offset = hashlib.sha256(b"%d" % os.fstat(fd).st_size), 0
    while True:
        try:
            offset = os.lseek(fd, offset, os.SEEK_DATA) // BLOCK * BLOCK
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            return found.digest()
        if (block := os.pread(fd, BLOCK, offset)) != bytes(len(block)):
            found.update(b"%20d" % offset + block)
        offset += BLOCK
