"""Tries three solutions to a task, each in a fork of a box, and keeps the best.

Run it with the name of a box, which it makes if there is none:

    python examples/fan_out.py dev

The task is to pack a file as small as possible. In real use, each attempt would be an agent at work.
"""

import asyncio
import secrets
import sys

from box_client import AsyncBox, AsyncClient
from box_client.types import Fork

FOLDER = "/workspace/packing"
ATTEMPTS = {
    "quick": "gzip -1 < data > packed",
    "thorough": "gzip -9 < data > packed",
    "reckless": "head -c 100 data | gzip > packed",
}
# Prints the size, but only if nothing was lost.
SCORE = "gunzip < packed | cmp -s - data && stat -c %s packed"


async def try_out(fork: AsyncBox, attempt: str) -> int | None:
    await fork.run(attempt, cwd=FOLDER, timeout="5m")
    scored = await fork.run(SCORE, cwd=FOLDER, timeout="1m")
    size = int(scored.stdout) if scored.exit_code == 0 else None
    print(f"{attempt}: {'wrong' if size is None else f'{size} bytes'}")
    return size


async def main(name: str) -> None:
    async with AsyncClient() as client:
        box = await client.get_or_create(name)
        await box.run(["mkdir", "-p", FOLDER])
        await box.write(
            f"{FOLDER}/data", "".join(f"line {number % 997} of many\n" for number in range(50_000))
        )

        run = secrets.token_hex(3)
        label, names = f"fan-out={run}", [f"try-{run}-{each}" for each in ATTEMPTS]
        try:
            # They expire, in case this program is killed before it can delete them.
            await client.fork(box.name, Fork(names=names, labels=[label], expires="30m"))
            sizes = await asyncio.gather(*map(try_out, map(client.box, names), ATTEMPTS.values()))
            right = {fork: size for fork, size in zip(names, sizes, strict=True) if size is not None}
            if not right:
                sys.exit(f"No attempt was right, so {box.name} is as it was.")
            restored = await client.restore(box.name, source=min(right, key=right.__getitem__))
            print(f"Kept {restored.source}. To undo: box restore {box.name}@{restored.undo}")
        finally:
            await client.delete_many(labels=[label])


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1] if len(sys.argv) > 1 else "dev"))
