"""Fills a host with sleeping boxes, far faster than it could make them."""

import contextlib
import os
import secrets
import sqlite3
import subprocess

# ext4 allows 65,000 links to a file.
COPIES_PER_FILE = 30_000


def crowded(host, names):
    """Gives a stopped host the box `original`, asleep, and copies of it. Returns their ids, by name."""
    host.start().create("original")
    host.api.sleep("original")
    host.wait_for_uploads()
    host.stop()
    return copy_sleeper(host.home, "original", names)


def copy_sleeper(home, name, names):
    """For a BOX_HOME whose service is stopped. Returns the copies' ids, by name.

    Each has the box's rows and links to its files, as RAM files of their own would take terabytes. So a copy
    that is woken starts from its disk, and spoils the disk of the others. The bucket knows of none of them.
    """
    ids = {each: secrets.token_hex(16) for each in names}
    with contextlib.closing(sqlite3.connect(home / "catalog.db")) as catalog, catalog:
        ((original,),) = catalog.execute("select id from boxes where name = ?", (name,))
        _copy_rows(catalog, "boxes", "id", original, [{"id": ids[each], "name": each} for each in ids])
        owners = [{"box_id": each, "stored_under": each} for each in ids.values()]
        _copy_rows(catalog, "checkpoints", "box_id", original, owners)
    for folder in (home / "volumes", home / "machines"):
        for number, copy in enumerate(ids.values() if (folder / original).exists() else ()):
            if number % COPIES_PER_FILE == 0:  # Real files, since the original's are links into the cache.
                subprocess.run(["cp", "-a", "--sparse=always", original, copy], cwd=folder, check=True)
                source, files = folder / copy, os.listdir(folder / copy)
            else:
                os.mkdir(folder / copy)
                for file in files:
                    os.link(f"{source}/{file}", f"{folder}/{copy}/{file}")
    return ids


def _copy_rows(catalog, table, key, original, changes):
    columns = [name for (name,) in catalog.execute("select name from pragma_table_info(?)", (table,))]
    chosen = ", ".join(f":{name}" if name in changes[0] else f'"{name}"' for name in columns)
    catalog.executemany(
        f"insert into {table} select {chosen} from {table} where {key} = :original",
        [{**each, "original": original} for each in changes],
    )
