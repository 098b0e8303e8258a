"""The OpenAPI document, with what the framework cannot know: how errors look, and bodies that are raw."""

from importlib.metadata import version
from typing import Any

import msgspec
from litestar import Request
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme

from box_client.types import ErrorBody

ERROR = {
    "description": "An error. `error` is a code, and `message` names the cause",
    "content": {"application/json": {"schema": {"$ref": "#/components/schemas/ErrorBody"}}},
}
RAW_BODIES = {
    "/v1/boxes/{name}/files": "application/octet-stream",
    "/v1/boxes/{name}/folders": "application/x-tar",
    "/v1/images/{image}": "application/octet-stream",
}


class _Completed(JsonRenderPlugin):
    def render(self, request: Request[Any, Any, Any], openapi_schema: dict[str, Any]) -> bytes:
        openapi_schema["components"]["schemas"] |= msgspec.json.schema_components([ErrorBody])[1]
        for operations in openapi_schema["paths"].values():
            for operation in operations.values():
                operation["responses"].pop("400", None)
                operation["responses"]["default"] = ERROR
        for path, media_type in RAW_BODIES.items():
            content = {media_type: {"schema": {"type": "string", "format": "binary"}}}
            openapi_schema["paths"][path]["put"]["requestBody"] = {"content": content}
        return super().render(request, openapi_schema)


def openapi_config() -> OpenAPIConfig:
    return OpenAPIConfig(
        title="Box",
        version=version("box"),
        render_plugins=[_Completed()],
        use_handler_docstrings=True,
        components=Components(security_schemes={"token": SecurityScheme(type="http", scheme="bearer")}),
        security=[{"token": []}],
    )
