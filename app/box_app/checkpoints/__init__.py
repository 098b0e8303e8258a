"""A box's history on this host: taking snapshots of its disk, forgetting them and compacting them."""
