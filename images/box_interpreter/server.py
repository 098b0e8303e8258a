"""Answers one request on each connection."""

import asyncio
import contextlib
import logging
import shutil
import socket
from functools import partial
from pathlib import Path

from box_interpreter import requests
from box_interpreter.context import Context
from box_interpreter.contexts import Contexts
from box_interpreter.replies import Reply
from box_interpreter.requests import MAX_REQUEST, Refused, Request


def serve(listener: socket.socket, folder: str, cwd: str) -> None:
    kernels = Path(folder, "kernels")
    shutil.rmtree(kernels, ignore_errors=True)  # What a server that was killed left.
    kernels.mkdir(exist_ok=True)
    asyncio.run(_serve(listener, Contexts(kernels, cwd)))


async def _serve(listener: socket.socket, contexts: Contexts) -> None:
    attend = partial(_attend, contexts)
    server = await asyncio.start_unix_server(
        attend, sock=listener, limit=MAX_REQUEST, backlog=socket.SOMAXCONN
    )
    await server.serve_forever()


async def _attend(contexts: Contexts, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        try:
            if not (line := await reader.readline()):
                return  # A launcher, looking whether the server is there.
        except ValueError:
            line = None
        reply = Reply(reader, writer)
        try:
            if line is None:
                raise Refused("EINVAL", f"A request may take at most {MAX_REQUEST >> 20} MiB.")
            await _answer(contexts, requests.parse(line), reply)
        except Refused as refusal:
            await reply.send("refused", code=refusal.code, message=str(refusal))


async def _answer(contexts: Contexts, request: Request, reply: Reply) -> None:
    if request.op == "list":
        await _accept(reply, *await contexts.all())
    elif request.op == "create":
        await _accept(reply, await contexts.create(request))
    elif request.op == "restart":
        await _accept(reply, await contexts.restart(request))
    elif request.op == "remove":
        await _accept(reply, await contexts.remove(request))
    else:
        await _accept(reply, context := await contexts.for_run(request))
        try:
            await context.run(request, reply)
        except Exception as error:  # Such as a message from a kernel that is not as Jupyter specifies.
            logging.exception("A run failed")
            await context.end("The interpreter failed.")
            await reply.error(
                "InterpreterError", f"The interpreter failed, and variables were lost: {error!r}"
            )
        await reply.send("done")


async def _accept(reply: Reply, *contexts: Context) -> None:
    described = [{"id": each.id, "language": each.language.name, "cwd": each.cwd} for each in contexts]
    await reply.send("accepted", contexts=described)
