"""A box as the sandbox of a LangChain deep agent. Needs the extra `deepagents`."""

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from box_client import errors
from box_client.box import Box

CANNOT_RUN = 126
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


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise errors.Invalid("deepagents takes only absolute paths.")
    return path
