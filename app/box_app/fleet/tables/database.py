"""Connections to PostgreSQL. Whatever goes wrong with one is reported as the database being down."""

import asyncio
import contextlib
import os
import re
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import asyncpg
import structlog
from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory
from sqlalchemy import Connection as Migrating
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.pool import NullPool

from box_client.errors import DatabaseDown, Invalid

Connection = Any

DEADLINE, LONG_DEADLINE = 5, 600
MOST_CONNECTIONS, IDLE_CONNECTION_LIFETIME = 4, 30
# A host that is paused in a transaction must not keep its locks.
SESSION = {"search_path": "box", "application_name": "box", "idle_in_transaction_session_timeout": "4s"}
# The keys of advisory locks.
MIGRATING, CHECKING_QUOTAS, ADDING_EVENTS = 0x626F7801, 0x626F7802, 0x626F7803
# PostgreSQL's clock, in microseconds.
NOW = "(extract(epoch FROM clock_timestamp()) * 1e6)::bigint"
FAILURES = (OSError, DBAPIError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
IS_EMPTY = "it holds no fleet. If it was lost and this is its replacement, run `box host rebuild`"
IS_ANOTHERS = "it holds another fleet. Check BOX_FLEET"

log = structlog.get_logger()


class _WrongFleet(Exception):
    pass


class Database:
    def __init__(self, url: str) -> None:
        self.label = without_password(url)
        # Known once this host has joined.
        self.fleet_id: str | None = None
        # Why the last use of it failed, if that did.
        self.error: str | None = None
        self._url = url
        self._pools: dict[bool, Any] = {}
        self._silent_at = float("-inf")

    async def close(self) -> None:
        for pool in self._pools.values():
            pool.terminate()

    @contextlib.asynccontextmanager
    async def session(
        self, deadline: float = DEADLINE, *, is_for_the_lease: bool = False
    ) -> AsyncIterator[Connection]:
        """The lease has a connection of its own, so that no crowd of callers can make it lapse."""
        if self.error and not is_for_the_lease and time.monotonic() - self._silent_at < 1:
            raise _down(self.error)  # Those who waited their turn must not each wait out a deadline too.
        async with self._explained(deadline):
            if is_for_the_lease not in self._pools:
                self._pools[is_for_the_lease] = await asyncpg.create_pool(
                    connect=lambda *_, **__: self._connect(),
                    min_size=0,
                    max_size=1 if is_for_the_lease else MOST_CONNECTIONS,
                    max_inactive_connection_lifetime=IDLE_CONNECTION_LIFETIME,
                    init=self._require_own_fleet,
                    reset=lambda _: asyncio.sleep(0),
                )
            async with self._pools[is_for_the_lease].acquire() as connection:
                try:
                    yield connection
                except BaseException:
                    with contextlib.suppress(asyncpg.InterfaceError):
                        connection.terminate()  # A rollback could wait for ever on a network that is cut.
                    raise

    @contextlib.asynccontextmanager
    async def transaction(self, deadline: float = DEADLINE) -> AsyncIterator[Connection]:
        async with self.session(deadline) as connection:
            await connection.execute("BEGIN")
            yield connection
            await connection.execute("COMMIT")

    @contextlib.asynccontextmanager
    async def founding(self) -> AsyncIterator[Connection]:
        """A long transaction, on a database that may hold no fleet yet."""
        async with self._explained(LONG_DEADLINE):
            connection = await self._connect()
            try:
                await connection.execute("BEGIN; SET LOCAL idle_in_transaction_session_timeout = '1min'")
                yield connection
                await connection.execute("COMMIT")
            finally:
                connection.terminate()

    async def migrate(self) -> None:
        """A newer format is used as it is, unless its migration has said that this version cannot."""
        config = Config()
        config.set_main_option(
            "script_location", str(Path(__file__).parent / "migrations").replace("%", "%%")
        )
        newest = int(ScriptDirectory.from_config(config).get_current_head() or 0)

        def upgrade(connection: Migrating) -> None:
            if _formats(connection)[0] < newest:
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '1min'")
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({MIGRATING})")
                connection.exec_driver_sql("CREATE SCHEMA IF NOT EXISTS box")
                config.attributes["connection"] = connection
                command.upgrade(config, "head")
            if (needed := _formats(connection)[1]) > newest:
                raise Invalid(
                    f"The fleet's database needs a Box that knows its format {needed}, and this one knows up "
                    f"to {newest}. Upgrade Box."
                )

        engine = create_async_engine("postgresql+asyncpg://", async_creator=self._connect, poolclass=NullPool)
        async with self._explained(LONG_DEADLINE, is_proof=False), engine.begin() as connection:
            await connection.run_sync(upgrade)

    async def _connect(self) -> Connection:
        try:
            return await asyncpg.connect(self._url, server_settings=SESSION, timeout=DEADLINE)
        except (ValueError, IndexError):  # Their messages may quote the password.
            raise Invalid(
                "BOX_FLEET cannot be read as a PostgreSQL URL. Check its port and parameters. In a password, "
                "write characters such as @, / and # with percent signs: %40, %2F and %23."
            ) from None

    async def _require_own_fleet(self, connection: Connection) -> None:
        if (found := await connection.fetchval("SELECT id FROM fleet")) != self.fleet_id:
            raise _WrongFleet(IS_ANOTHERS if found else IS_EMPTY)

    @contextlib.asynccontextmanager
    async def _explained(self, deadline: float, *, is_proof: bool = True) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(deadline):
                yield
        except (*FAILURES, _WrongFleet) as error:
            message = f"The fleet's database {self.label} cannot be used: {_cause(error)}."
            if self.error is None:
                log.warning("database down", cause=message)
            self.error = message
            if isinstance(error, TimeoutError):
                self._silent_at = time.monotonic()
            raise _down(message) from None
        if self.error and is_proof:
            log.info("database back")
            self.error = None


def without_password(url: str) -> str:
    """If it is not plain where a password ends, nothing of the URL is shown."""
    plain = re.fullmatch(r"(\w+://)(?:[^@/?#]*@)?([^@/?#]*(?:/[^@?#]*)?)(?:\?[^@]*)?", url)
    return (
        plain[1] + plain[2]
        if plain and re.fullmatch(r"(?:[^:]*|\[.*?\])(?::[0-9]*)?(?:[,/].*)?", plain[2])
        else "in BOX_FLEET"
    )


def _down(message: str) -> DatabaseDown:
    return DatabaseDown(f"{message} Boxes that are running carry on, on their own hosts.")


def _formats(connection: Migrating) -> tuple[int, int]:
    """The database's own, and the oldest that a host may know."""
    if connection.exec_driver_sql("SELECT to_regclass('box.oldest_reader')").scalar() is None:
        return 0, 0
    own, oldest = connection.exec_driver_sql(
        "SELECT version_num, format FROM alembic_version, oldest_reader"
    ).one()
    return int(own), oldest


def _cause(error: BaseException) -> str:
    if isinstance(error, DBAPIError) and error.orig:
        return _cause(error.orig.__cause__ or error.orig)
    if isinstance(error, asyncpg.UndefinedTableError):
        return IS_EMPTY
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno).lower()
    return str(error).partition("\n")[0].rstrip(".") or "it did not answer in time"
