"""Routes for tokens and SSH keys. Each caller sees its own and those that it has made; an operator, all."""

from litestar import delete, get, patch, post
from litestar.params import FromPath, FromQuery, JSONBody

from box_app.facade.credentials import CredentialCalls
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_client import types


@get("/v1/keys", needs=CredentialCalls.list_keys)
async def list_keys(facade: FacadeDep, caller: CallerDep) -> list[types.KeyInfo]:
    return await facade.credentials.list_keys(caller)


@post("/v1/keys", needs=CredentialCalls.add_keys)
async def add_keys(
    facade: FacadeDep, caller: CallerDep, data: JSONBody[types.AddKeys]
) -> list[types.KeyInfo]:
    """They get the caller's scope, or a narrower one. Adding one again changes nothing."""
    return await facade.credentials.add_keys(caller, data)


@delete("/v1/keys", needs=CredentialCalls.remove_key)
async def remove_key(facade: FacadeDep, caller: CallerDep, key: FromQuery[str]) -> None:
    """`key` is a fingerprint or a comment. Its connections end."""
    await facade.credentials.remove_key(caller, key)


@get("/v1/tokens", needs=CredentialCalls.list_tokens)
async def list_tokens(facade: FacadeDep, caller: CallerDep) -> list[types.TokenInfo]:
    return await facade.credentials.list_tokens(caller)


@post("/v1/tokens", needs=CredentialCalls.create_token)
async def create_token(
    facade: FacadeDep, caller: CallerDep, data: JSONBody[types.CreateToken]
) -> types.NewToken:
    """It gets the caller's scope, or a narrower one. The token is shown only this once."""
    return await facade.credentials.create_token(caller, data)


@patch("/v1/tokens/{id:str}", needs=CredentialCalls.edit_token)
async def edit_token(
    facade: FacadeDep, caller: CallerDep, id: FromPath[str], data: JSONBody[types.EditToken]
) -> types.TokenInfo:
    """The tokens and keys that stem from it follow. Only the connections that it no longer allows end."""
    return await facade.credentials.edit_token(caller, id, data)


@post("/v1/tokens/{id:str}/rotate", status_code=200, needs=CredentialCalls.rotate_token)
async def rotate_token(facade: FacadeDep, caller: CallerDep, id: FromPath[str]) -> types.NewToken:
    """Gives it a new text, which is shown only this once. The tokens and keys that stem from it stay."""
    return await facade.credentials.rotate_token(caller, id)


@delete("/v1/tokens/{id:str}", needs=CredentialCalls.revoke_token)
async def revoke_token(facade: FacadeDep, caller: CallerDep, id: FromPath[str]) -> None:
    """Also revokes the tokens and keys that stem from it, and ends their connections."""
    await facade.credentials.revoke_token(caller, id)


ROUTES = [list_keys, add_keys, remove_key, list_tokens, create_token, edit_token, rotate_token, revoke_token]
