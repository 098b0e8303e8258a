"""The tables as they are now. A change here needs a migration, which a test checks."""

from datetime import UTC, datetime
from typing import Any

import msgspec
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Float,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    text,
)

from box_app.catalog.records import ImageDefaults, Machine
from box_storage.archive.access import Scope
from box_storage.archive.documents import Config, FirstReads
from box_storage.buckets.location import Location


class Moment(TypeDecorator[datetime]):
    """SQLite keeps no time zone."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class AsJson(TypeDecorator[Any]):
    impl = Text
    cache_ok = True

    def __init__(self, kind: type) -> None:
        super().__init__()
        self.kind = kind

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else msgspec.json.encode(value).decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else msgspec.json.decode(value, type=self.kind)


metadata = MetaData()

facts = Table(
    "facts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

boxes = Table(
    "boxes",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("image", Text, nullable=False),
    Column("memory", BigInteger, nullable=False),
    Column("cpus", Integer, nullable=False),
    Column("disk", BigInteger, nullable=False),
    Column("idle_seconds", Float),
    Column("created_at", Moment, nullable=False),
    Column("config", AsJson(Config), nullable=False),
    Column("state", Text, nullable=False),
    Column("purge", Boolean, nullable=False),
    Column("rested_at", Moment, nullable=False),
    Column("intent", Text),
    Column("head", Text, nullable=False),
    Column("parent", Text),
    Column("changed", Boolean, nullable=False),
    Column("next_version", Integer, nullable=False),
    Column("next_automatic", Integer, nullable=False),
    Column("machine", AsJson(Machine)),
    Column("ram", Text),
    Column("held_until", Moment),
    Column("kept_until", Moment),
    Column("displaced_by", Text),
    Column("notice", Text),
    Column("lineage", AsJson(list[str]), nullable=False, server_default="[]"),
    Column("first_reads", AsJson(FirstReads), nullable=False, server_default="{}"),
    Column("released", Boolean, nullable=False, server_default="0"),
    Column("next_point", Integer, nullable=False, server_default="1"),
    Column("epoch", Integer, nullable=False, server_default="0"),
    Column("created_by", Text),
    Column("forked_from", Text),
    Column("used_at", Moment),
    Index("one_box_per_name", "name", unique=True, sqlite_where=text("state != 'deleted'")),
)

checkpoints = Table(
    "checkpoints",
    metadata,
    Column("box_id", Text, ForeignKey("boxes.id", ondelete="CASCADE"), primary_key=True),
    Column("id", Text, primary_key=True),
    Column("position", Integer, nullable=False),
    Column("parent", Text),
    Column("kind", Text, nullable=False),
    Column("comment", Text, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("written", BigInteger, nullable=False),
    Column("machine", AsJson(Machine)),
    Column("snapshot", Text),
    Column("memory", Text),
    Column("manifest", Text),
    Column("stored_in", AsJson(Location)),
    Column("stored_under", Text),
    Column("damage", Text),
    Column("name", Text),
)

# These two are only hints of what this host need not download. Whoever uses one checks it.
chunk_places = Table(
    "chunk_places",
    metadata,
    Column("digest", Integer, primary_key=True, autoincrement=False),  # Its first 8 bytes.
    Column("box_id", Text, ForeignKey("boxes.id", ondelete="CASCADE"), nullable=False),
    Column("position", Integer, nullable=False),
    Index("one_chunk_per_place", "box_id", "position", unique=True),
)

shared_snapshots = Table(
    "shared_snapshots",
    metadata,
    Column("origin", Text, primary_key=True),  # An entry of a lineage.
    Column("volume", Text, primary_key=True),
    Column("snapshot", Text, nullable=False),
)

images = Table(
    "images",
    metadata,
    Column("name", Text, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("min_disk", BigInteger, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("env", AsJson(dict[str, str]), nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("defaults", AsJson(ImageDefaults), nullable=False, server_default="{}"),
)

tokens = Table(
    "tokens",
    metadata,
    Column("name", Text, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("scope", AsJson(Scope), nullable=False),
    Column("first_digest", Text),
)

keys = Table(
    "keys",
    metadata,
    Column("fingerprint", Text, primary_key=True),
    Column("line", Text, nullable=False),
    Column("added_at", Moment, nullable=False),
    Column("scope", AsJson(Scope), nullable=False),
)
