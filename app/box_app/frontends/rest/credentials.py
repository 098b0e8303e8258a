"""Routes for tokens and SSH keys. Each caller sees its own and those that it has made; an operator, all."""

from litestar import delete, get, post

from box_app.daemon.service import Service
from box_app.frontends.http.current import asking
from box_client import types


@get("/v1/keys", needs="read")
async def list_keys(service: Service) -> list[types.KeyInfo]:
    return service.credentials.list_keys(asking())


@post("/v1/keys", needs="read")
async def add_keys(service: Service, data: types.AddKeys) -> list[types.KeyInfo]:
    """They get the caller's scope, or a narrower one. Adding one again changes nothing."""
    return await service.tasks.finish(service.credentials.add_keys(asking(), data), "adding keys")


@delete("/v1/keys", needs="read")
async def remove_key(service: Service, key: str) -> None:
    """`key` is a fingerprint or a comment. Its connections end."""
    await service.tasks.finish(service.credentials.remove_key(asking(), key), "removing a key")


@get("/v1/tokens", needs="read")
async def list_tokens(service: Service) -> list[types.TokenInfo]:
    return service.credentials.list_tokens(asking())


@post("/v1/tokens", needs="read")
async def create_token(service: Service, data: types.CreateToken) -> types.NewToken:
    """It gets the caller's scope, or a narrower one. The token is shown only this once."""
    return await service.tasks.finish(service.credentials.create_token(asking(), data), "making a token")


@delete("/v1/tokens/{id:str}", needs="read")
async def revoke_token(service: Service, id: str) -> None:
    """Also revokes the tokens and keys that stem from it, and ends their connections."""
    await service.tasks.finish(service.credentials.revoke_token(asking(), id), "revoking a token")


ROUTES = [list_keys, add_keys, remove_key, list_tokens, create_token, revoke_token]
