"""Drives one other product through its SDK, in that product's own environment.

Reads the name of a step from each line of its input, and answers with the seconds that the step took.
"""

import asyncio
import os
import sys
import time

TRUE = "/bin/true"


class Microsandbox:
    IMAGE = "localhost/peer:latest"

    def __init__(self, folder, memory, cpus):
        import microsandbox

        self._sdk, self._folder = microsandbox, folder
        self._shape = {"memory": memory, "cpus": cpus}

    async def prepare(self):
        await self._sdk.Image.load(f"{self._folder}/image.tar", tag=self.IMAGE)
        await self.create("source")
        self._source = self._sandbox
        self._snapshot = await self._sdk.Snapshot.create("booted", from_sandbox="source", full=True)
        await self._source.pause()

    async def create(self, name="new"):
        never = self._sdk.PullPolicy.NEVER
        await self._use(self._sdk.Sandbox.create(name, image=self.IMAGE, pull_policy=never, **self._shape))

    async def fork(self):
        await self._use(self._source.fork("new"))

    async def restore(self):
        await self._use(self._sdk.Sandbox.restore(self._snapshot, name="new", cow_memory=True))

    async def command(self):
        output = await self._sandbox.exec(TRUE)
        assert output.exit_code == 0, output.stderr_text

    async def stop(self):
        await self._sandbox.stop()

    async def start(self):
        await self._use(self._sdk.Sandbox.start("new"))

    async def delete(self):
        await self._sandbox.destroy(force=True)

    async def _use(self, starting):
        self._sandbox = await starting
        await self.command()


class BoxLite:
    # It needs a main process that stays.
    MAIN = ("/bin/sh", "-c", "trap exit TERM; mkfifo /tmp/idle; read line < /tmp/idle")

    def __init__(self, folder, memory, cpus):
        import boxlite

        self._runtime = boxlite.Boxlite(boxlite.Options(home_dir=os.path.expanduser("~/boxlite")))
        self._options = boxlite.BoxOptions(
            rootfs_path=f"{folder}/layout", memory_mib=memory, cpus=cpus, auto_delete=0, entrypoint=self.MAIN
        )

    async def prepare(self):
        pass

    async def create(self):
        await self._use(self._runtime.create(self._options))

    async def command(self):
        result = await (await self._box.exec(TRUE)).wait()
        assert result.exit_code == 0, result

    async def stop(self):
        await self._box.stop()

    async def start(self):
        await self._use(self._runtime.get(self._box.id))

    async def delete(self):
        await self._runtime.remove(self._box.id, force=True)

    async def _use(self, finding):
        self._box = await finding
        await self._box.start()
        await self.command()


async def main(name, folder, memory, cpus):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What the product prints is no answer.
    product = {"microsandbox": Microsandbox, "BoxLite": BoxLite}[name](folder, int(memory), int(cpus))
    while step := (await asyncio.to_thread(sys.stdin.readline)).strip():
        began = time.perf_counter()
        await getattr(product, step)()
        print(time.perf_counter() - began, file=answers, flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
