"""Catalog format 9. A token or key no longer holds copies of its parent's limits, which can now be edited."""

import json

from alembic import op
from sqlalchemy import Column, Text, text

revision = "9"
down_revision = "8"

ALWAYS_COPIED = dict.fromkeys(("expires_at", "max_boxes", "max_memory", "max_disk"))
# These may have been chosen, and must then not grow with the parent's. `box ssh` chooses nothing for its key.
REACH = {"role": "admin", "boxes": None}


def upgrade() -> None:
    op.add_column("tokens", Column("first_digest", Text))
    catalog = op.get_bind()
    parents = {
        digest: json.loads(scope)
        for digest, scope in catalog.execute(text("SELECT digest, scope FROM tokens"))
    }
    for table, key in (("tokens", "name"), ("keys", "fingerprint")):
        for name, stored in catalog.execute(text(f"SELECT {key}, scope FROM {table}")).all():
            scope = json.loads(stored)
            if parent := parents.get(scope.get("parent")):
                same = {field for field in scope if scope[field] == parent.get(field)}
                is_copy = table == "keys" and same >= {"expires_at", *REACH}
                lifted = ALWAYS_COPIED | REACH if is_copy else ALWAYS_COPIED
                scope |= {field: value for field, value in lifted.items() if field in same}
                change = text(f"UPDATE {table} SET scope = :scope WHERE {key} = :name")
                catalog.execute(change, {"scope": json.dumps(scope), "name": name})
