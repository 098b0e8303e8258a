"""Opens the catalog's file and brings its format up to date."""

import contextlib
import sqlite3
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, event
from sqlalchemy.exc import DatabaseError
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from box_client.errors import BoxError


async def open_engine(path: Path) -> AsyncEngine:
    # One connection: SQLite has one writer anyway, and callers then queue instead of failing.
    engine = create_async_engine(
        URL.create("sqlite+aiosqlite", database=str(path)), pool_size=1, max_overflow=0, pool_timeout=300
    )
    event.listen(engine.sync_engine, "connect", _configure)
    try:
        async with engine.begin() as connection:
            await connection.run_sync(_migrate, path)
    except BaseException as error:
        await engine.dispose()
        if isinstance(error, DatabaseError):
            raise BoxError(
                f"The catalog {path} cannot be opened: {error.orig}. "
                "If it is damaged, start a service on an empty BOX_HOME and run `box recover`."
            ) from None
        raise
    return engine


def peek_fact(path: Path, name: str) -> str | None:
    """Beside a running service too, and with no migration. None if there is no catalog."""
    with (
        contextlib.suppress(sqlite3.Error),
        contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True)) as catalog,
    ):
        for (value,) in catalog.execute("SELECT value FROM facts WHERE name = ?", (name,)):
            return str(value)
    return None


def _configure(connection: Any, _: object) -> None:
    cursor = connection.cursor()
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        cursor.execute(f"PRAGMA {pragma}")
    cursor.close()


def _migrate(connection: Connection, path: Path) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent / "migrations").replace("%", "%%"))
    connection.exec_driver_sql("BEGIN")  # The driver starts no transaction for a change of schema.
    found = MigrationContext.configure(connection).get_current_revision()
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    if found is not None and found not in known:
        raise BoxError(
            f"The catalog {path} has format {found}, which a newer version of Box wrote. Upgrade Box."
        )
    command.upgrade(config, "head")
