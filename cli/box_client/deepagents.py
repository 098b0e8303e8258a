"""A box as the sandbox of a LangChain deep agent. Needs the extra `deepagents`."""

import asyncio
import posixpath
import threading

from deepagents.backends.protocol import (
    DeleteResult,
    EditResult,
    ExecuteResponse,
    FileDownloadResponse,
    FileUploadResponse,
)
from deepagents.backends.sandbox import BaseSandbox
from deepagents.backends.utils import perform_string_replacement

from box_client import errors
from box_client.box import Box

CANNOT_RUN = 126
FLUSH = ["/.box/bin/busybox", "sync"]
# What the model can mend by itself. Any other error is raised.
FILE_ERRORS = (errors.NotFound, errors.Forbidden, errors.Invalid, errors.DiskFull)


class BoxSandbox(BaseSandbox):
    def __init__(
        self, box: Box, *, user: str | None = None, cwd: str | None = None, timeout: float | None = 600
    ) -> None:
        """`timeout` is for commands that bring none of their own."""
        self._box = box
        self._user = user
        self._cwd = cwd
        self._timeout = timeout
        self._editing = threading.Lock()  # A model may ask for several edits of one file at once.

    @property
    def id(self) -> str:
        return self._box.name

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        limit = (self._timeout if timeout is None else timeout) or None
        try:
            # One pipe keeps the two outputs in the order they were written.
            result = self._box.run(f"exec 2>&1; {command}", user=self._user, cwd=self._cwd, timeout=limit)
        except (errors.Invalid, errors.TooLarge) as error:
            return ExecuteResponse(str(error), CANNOT_RUN)
        notice = f"\nThe command was killed after {limit} s." if result.timed_out else ""
        return ExecuteResponse(result.stdout + result.stderr + notice, result.exit_code, result.truncated)

    def edit(self, file_path: str, old_string: str, new_string: str, replace_all: bool = False) -> EditResult:
        """The library's own rewrites the file in place, and a crash would leave it empty."""
        path = posixpath.join(self._cwd or "", file_path)
        try:
            with self._editing:
                text = self._box.read(path, user=self._user).decode()
                outcome = _replaced(text, old_string, new_string, replace_all)
                if isinstance(outcome, str):
                    return EditResult(error=outcome)
                self._box.write(path, outcome[0].encode(), user=self._user)
        except UnicodeDecodeError:
            return EditResult(error=f"Error: File '{file_path}' is not a text file")
        except FILE_ERRORS as error:
            reason = self._classify(error).replace("_", " ")
            return EditResult(error=f"Error editing file '{file_path}': {reason}")
        return EditResult(path=file_path, occurrences=outcome[1])

    async def aedit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        return await asyncio.to_thread(self.edit, file_path, old_string, new_string, replace_all)

    def delete(self, file_path: str) -> DeleteResult:
        result = super().delete(file_path)
        if not result.error and self._box.run(FLUSH).exit_code != 0:
            return DeleteResult(error=f"Error deleting file '{file_path}': the disk could not be flushed")
        return result

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        try:
            self._box.write(_absolute(path), content, user=self._user)
        except FILE_ERRORS as error:
            return FileUploadResponse(path, self._classify(error))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        try:
            return FileDownloadResponse(path, self._box.read(_absolute(path), user=self._user))
        except FILE_ERRORS as error:
            return FileDownloadResponse(path, None, self._classify(error))

    def _classify(self, error: errors.BoxError) -> str:
        if isinstance(error, errors.NotFound):
            self._box.info()  # Raises if what is missing is the box.
            return "file_not_found"
        if isinstance(error, errors.Invalid):
            return "is_directory" if "Is a directory" in str(error) else "invalid_path"
        return "permission_denied" if isinstance(error, errors.Forbidden) else str(error)


def _replaced(text: str, old: str, new: str, replace_all: bool) -> tuple[str, int] | str:
    """The new text and the count, or a complaint. The model is shown LF whatever the file has."""
    for ending in ("\r\n", "\n"):
        old_there, new_there = (each.replace("\r\n", "\n").replace("\n", ending) for each in (old, new))
        if old not in text and old_there in text:
            old, new = old_there, new_there
    if old and not replace_all and (count := text.count(old)) > 1:
        return (
            f"Error: the string appears multiple times ({count}). Give more of it, or use replace_all=True."
        )
    return perform_string_replacement(text, old, new, replace_all)


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise errors.Invalid("deepagents takes only absolute paths.")
    return path
