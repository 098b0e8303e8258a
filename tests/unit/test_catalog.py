import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from box_app.catalog.database import open_engine
from box_app.catalog.schema import metadata
from box_client.errors import BoxError


async def test_the_migrations_build_exactly_the_present_schema(tmp_path):
    engine = await open_engine(tmp_path / "catalog?%.db")
    async with engine.connect() as connection:
        differences = await connection.run_sync(
            lambda c: compare_metadata(MigrationContext.configure(c), metadata)
        )
    await engine.dispose()
    assert differences == []


async def test_a_damaged_catalog_points_to_recovery(tmp_path):
    (tmp_path / "catalog.db").write_bytes(b"rot" * 4096)
    with pytest.raises(BoxError, match="box recover"):
        await open_engine(tmp_path / "catalog.db")
