"""Says how far a recovered box is behind what its host had."""

from datetime import UTC, datetime

from box_client.units import format_duration
from box_storage.archive.documents import Owner


def unstored(owner: Owner) -> str | None:
    """The checkpoints that are known never to have reached the bucket."""
    if not owner.unstored:
        return None
    names, newest = list(owner.unstored), max(owner.unstored.values())
    which = ", ".join(names) if len(names) <= 5 else f"{len(names)} checkpoints, up to {names[-1]},"
    stored = owner.checkpoints.get(owner.current or "")
    if stored is None or newest <= stored.created_at:
        return f"{which} had not reached the bucket."
    behind = _length(newest, stored.created_at)
    return f"{which} had not reached the bucket, so it is at least {behind} behind."


def age(owner: Owner, checkpoint: str, now: datetime) -> str | None:
    """For a box whose host did not let go of it, and so may have had work that was never stored."""
    if owner.released and not owner.unstored:
        return None
    taken = owner.checkpoints[checkpoint].created_at
    return (
        f"Its disk is as it was at {taken.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC ({checkpoint}), "
        f"{_length(now, taken)} before the recovery. Later work is not in it."
    )


def _length(end: datetime, start: datetime) -> str:
    return format_duration(max(round((end - start).total_seconds()), 1))
