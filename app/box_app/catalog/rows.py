"""The rows of resting boxes, as SQLite gave them. Decoding 20,000 would add half to the time to start."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

import msgspec
from sqlalchemy import select, type_coerce
from sqlalchemy.dialects import sqlite
from sqlalchemy.types import NullType

from box_app.catalog.records import BoxRecord
from box_app.catalog.schema import boxes
from box_client.types import State
from box_storage.archive.documents import Config, Sandbox, SandboxSnapshot

# Nothing is left to do for such a box.
_ONLY_RESTS = (
    boxes.c.state.in_(("asleep", "stopped", "archived"))
    & boxes.c.intent.is_(None)
    & boxes.c.displaced_by.is_(None)
    & ~boxes.c.changed
)
# A box's columns, and last whether it only rests.
UNDECODED = select(*(type_coerce(each, NullType) for each in (*boxes.c, _ONLY_RESTS)))

_ID, _NAME, _STATE, _RESTED_AT, _CONFIG, _MEMORY, _DISK = map(
    boxes.c.keys().index, ("id", "name", "state", "rested_at", "config", "memory", "disk")
)
_DIALECT = sqlite.dialect()
_DECODERS = {
    column.name: column.type.dialect_impl(_DIALECT).result_processor(_DIALECT, None) for column in boxes.c
}


class _Searched(msgspec.Struct):
    """The part of a box's settings by which it is looked for."""

    labels: list[str] = []
    expires_at: datetime | None = None
    e2b: Sandbox | SandboxSnapshot | None = None


_SEARCHED = msgspec.json.Decoder(_Searched)


class BoxRows:
    def __init__(self, rows: Iterable[Sequence[Any]] = ()) -> None:
        self._rows = {row[_NAME]: row for row in rows}

    def names_by_id(self) -> dict[str, str]:
        return {row[_ID]: name for name, row in self._rows.items()}

    def states(self) -> dict[str, State]:
        return {name: row[_STATE] for name, row in self._rows.items()}

    def rested_here_at(self) -> dict[str, datetime]:
        """Of those that are not archived."""
        here = ((name, row) for name, row in self._rows.items() if row[_STATE] != "archived")
        return {name: datetime.fromisoformat(row[_RESTED_AT] + "Z") for name, row in here}

    def first_wakes(self) -> dict[str, datetime]:
        configs = self._configs_without('"wakes":[]', unless='"alarm":{')
        return {name: at for name, config in configs if (at := config.first_wake_at)}

    def timeouts(self) -> dict[str, datetime]:
        found = {}
        for name, row in self._rows.items():
            if '"expires_at":"' in row[_CONFIG] or '"pauses_at":"' in row[_CONFIG]:
                searched = _SEARCHED.decode(row[_CONFIG])
                found[name] = Config(expires_at=searched.expires_at, e2b=searched.e2b).times_out_at
        return {name: moment for name, moment in found.items() if moment}

    def is_of_e2b(self, name: str) -> bool:
        text = self._rows[name][_CONFIG]
        return '"e2b":{' in text and _SEARCHED.decode(text).e2b is not None

    def size(self, name: str) -> tuple[int, int]:
        return self._rows[name][_MEMORY], self._rows[name][_DISK]

    def labels(self, name: str) -> list[str]:
        return _SEARCHED.decode(self._rows[name][_CONFIG]).labels

    def configs_with_secrets(self) -> Iterator[Config]:
        return (config for _, config in self._configs_without('"secrets":[],"authority":null'))

    def take(self, name: str) -> BoxRecord | None:
        """Each is given only once."""
        return decoded(row) if (row := self._rows.pop(name, None)) else None

    def _configs_without(self, text: str, unless: str | None = None) -> Iterator[tuple[str, Config]]:
        """Spares decoding the others. No string in one can pass for the text, as its quotes are escaped."""
        for name, row in self._rows.items():
            if text not in row[_CONFIG] or (unless and unless in row[_CONFIG]):
                yield name, msgspec.json.decode(row[_CONFIG], type=Config)


def decoded(row: Sequence[Any]) -> BoxRecord:
    pairs = zip(_DECODERS.items(), row[:-1], strict=True)
    fields: dict[str, Any] = {name: decode(value) if decode else value for (name, decode), value in pairs}
    return BoxRecord(**fields)
