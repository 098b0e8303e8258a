"""Exports, to and from local files."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from box_client import errors, types
from box_client.calls import Call
from box_client.operations import Answer, Download, MayBreakOff
from box_client.transport import AsyncTransport, BlockingTransport, Content, Request

LocalPath = str | os.PathLike[str]

# How an export ends: a Zstandard frame that decompressors skip. A proxy may pass a cut off as the end.
END = b"\x50\x2a\x4d\x18\x0a\0\0\0end of box"
BROKE_OFF = "The export broke off. If the service is still there, its log says why."


class Export(Call[types.Exported]):
    def __init__(self, download: Download, file: LocalPath | IO[bytes]) -> None:
        self._pieces = MayBreakOff(download, errors.Unreachable(BROKE_OFF))
        self._file = file

    def run(self, transport: BlockingTransport) -> types.Exported:
        with _Saving.to(self._file) as saving:
            with contextlib.closing(self._pieces.run(transport)) as pieces:
                for piece in pieces:
                    saving.write(piece)
            return saving.finish()

    async def run_async(self, transport: AsyncTransport) -> types.Exported:
        import asyncio  # Slow to load, and the blocking client has no use for it.

        with _Saving.to(self._file) as saving:
            async with contextlib.aclosing(self._pieces.run_async(transport)) as pieces:
                async for piece in pieces:
                    await asyncio.to_thread(saving.write, piece)
            return await asyncio.to_thread(saving.finish)


class Import(Call[types.BoxInfo]):
    def __init__(self, file: LocalPath | Content, **query: object) -> None:
        self._file = file
        self._query = query

    def run(self, transport: BlockingTransport) -> types.BoxInfo:
        with self._sending() as sending:
            return sending.run(transport)

    async def run_async(self, transport: AsyncTransport) -> types.BoxInfo:
        with self._sending() as sending:
            return await sending.run_async(transport)

    @contextlib.contextmanager
    def _sending(self) -> Iterator[Call[types.BoxInfo]]:
        with contextlib.ExitStack() as opened:
            if isinstance(file := self._file, str | os.PathLike):
                file = opened.enter_context(open(os.path.expanduser(file), "rb"))
            yield Answer(Request("POST", "/v1/import", self._query, file), types.BoxInfo)


class _Saving:
    def __init__(self, file: IO[bytes], target: Path | None = None) -> None:
        """With a `target`, the file takes that name once it is whole."""
        self._file = file
        self._target = target
        self._size, self._tail = 0, b""

    @classmethod
    @contextlib.contextmanager
    def to(cls, file: LocalPath | IO[bytes]) -> Iterator["_Saving"]:
        if not isinstance(file, str | os.PathLike):
            yield cls(file)
        elif (path := Path(os.path.expanduser(file))).is_dir() or os.fspath(file).endswith("/"):
            raise errors.Invalid(f"{path} is a folder. Give the name of a file, such as {path / 'dev.box'}.")
        elif path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
            with path.open("wb") as stream:
                yield cls(stream)
        elif not (target := path.resolve()).parent.is_dir():
            raise errors.Invalid(f"There is no folder {target.parent}.")
        else:
            aside = tempfile.NamedTemporaryFile(  # noqa: SIM115 - it is closed before it is removed
                dir=target.parent, prefix=".box-export-", suffix=".partial", delete=False
            )
            try:
                with aside:
                    yield cls(aside, target)
            finally:
                Path(aside.name).unlink(missing_ok=True)

    def write(self, piece: bytes) -> None:
        self._file.write(piece)
        self._size += len(piece)
        self._tail = (self._tail + piece[-len(END) :])[-len(END) :]

    def finish(self) -> types.Exported:
        if self._tail != END:
            raise errors.Unreachable(BROKE_OFF)
        self._file.flush()
        if self._target:
            os.fsync(self._file.fileno())
            self._file.close()
            os.replace(self._file.name, self._target)
        return types.Exported(str(self._target) if self._target else None, self._size)
