"""Reads one Zstandard frame from a stream that may be hostile, in bounded memory."""

from collections.abc import AsyncIterable

import zstandard

from box_storage.exports.description import BadExport
from box_storage.threads import to_the_end

MAX_WINDOW = 32 << 20
# The library gives all that its input holds, and a byte can stand for 32 KiB. So it is fed little at a time.
LEAST_STEP, LARGEST_STEP = 64, 1024
# Up to this many bytes may be passed over in a row: blocks that hold nothing, or what follows the frame.
MAX_IDLE = 1 << 20
LONGEST_HEADER = 18
CUT_SHORT = "It ends too early, so it was cut short."


class Decompressed:
    def __init__(self, pieces: AsyncIterable[bytes]) -> None:
        self._pieces = aiter(pieces)
        self._decompressor = zstandard.ZstdDecompressor(max_window_size=MAX_WINDOW).decompressobj()
        self._input, self._output = memoryview(b""), bytearray()
        self._idle = 0

    async def begin(self) -> None:
        start = b""
        while len(start) < LONGEST_HEADER and (piece := await anext(self._pieces, None)) is not None:
            start += piece
        if not start.startswith(zstandard.FRAME_HEADER):
            raise BadExport("It is not what `box export` writes." if start else "It is empty.")
        try:
            frame = zstandard.get_frame_parameters(start)
        except zstandard.ZstdError:
            raise BadExport("It is damaged, from its first bytes.") from None
        if not frame.has_checksum:
            raise BadExport("It has no checksum, so damage would go unseen.")
        self._input = memoryview(start)

    async def read(self, length: int) -> bytes:
        if len(data := await self.read_up_to(length)) < length:
            raise BadExport(CUT_SHORT)
        return data

    async def read_up_to(self, length: int) -> bytes:
        """Less only at the end of the frame, which has then passed its checksum."""
        while len(self._output) < length and not self._decompressor.eof:
            if not self._input:
                if (piece := await anext(self._pieces, None)) is None:
                    raise BadExport(CUT_SHORT)
                self._input = memoryview(piece)
            await to_the_end(self._decompress, length)
        data = bytes(self._output[:length])
        del self._output[:length]
        return data

    async def rest(self) -> bytes:
        """What follows the frame."""
        rest = self._decompressor.unused_data + self._input
        while len(rest) <= MAX_IDLE and (piece := await anext(self._pieces, None)) is not None:
            rest += piece
        return rest

    def _decompress(self, length: int) -> None:
        step = min(max(length // 1024, LEAST_STEP), LARGEST_STEP)
        while self._input and len(self._output) < length and not self._decompressor.eof:
            try:
                data = self._decompressor.decompress(self._input[:step])
            except zstandard.ZstdError as error:
                raise BadExport(f"It is damaged: {str(error).rpartition(': ')[2].lower()}.") from None
            self._output += data
            self._input, self._idle = self._input[step:], 0 if data else self._idle + step
            if self._idle > MAX_IDLE:
                raise BadExport("It is damaged: a long stretch of it holds nothing.")
