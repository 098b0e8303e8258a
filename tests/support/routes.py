"""Every route, with the least role that it takes. A route that is missing here fails a test."""

BOX, SPRITE = "/v1/boxes/{name}", "/v1/sprites/{name}"

TABLE = {
    None: "GET /healthz, GET /, GET /console/{file}, POST /v1/console/login",
    "read": f"""
        GET /v1/status, GET /v1/progress, POST /mcp, GET /v1/boxes, GET {BOX},
        GET /v1/usage, POST /v1/console/code, POST /v1/console/logout, GET /v1/console/identity,
        GET /metrics, GET /v1/images,
        GET /v1/keys, POST /v1/keys, DELETE /v1/keys,
        GET /v1/tokens, POST /v1/tokens, DELETE /v1/tokens/{{id}},
        GET {BOX}/checkpoints, GET {BOX}/checkpoints/{{id}}/diff,
        GET {BOX}/stat, GET {BOX}/files, GET {BOX}/folders, GET {BOX}/sessions, GET {BOX}/wakes,
        GET {BOX}/services, GET {BOX}/services/{{id}}, GET {BOX}/services/{{id}}/logs,
        GET {BOX}/events, GET {BOX}/network, GET {BOX}/refusals, GET {BOX}/secrets,
        GET /v1/sprites, GET {SPRITE}, GET {SPRITE}/exec, GET {SPRITE}/fs/read, GET {SPRITE}/fs/list,
        GET {SPRITE}/checkpoints, GET {SPRITE}/checkpoints/{{id}}, GET {SPRITE}/policy/network,
        GET {SPRITE}/services, GET {SPRITE}/services/{{id}}, GET {SPRITE}/services/{{id}}/logs
    """,
    "use": f"""
        URL /, POST /v1/console/xterm, POST {BOX}/login-link, WS {BOX}/ports/{{port}}, PATCH {BOX},
        POST {BOX}/sleep, POST {BOX}/wake, POST {BOX}/stop, POST {BOX}/restart, POST {BOX}/hold,
        POST {BOX}/checkpoints, POST {BOX}/exec, WS {BOX}/exec, PUT {BOX}/files, PUT {BOX}/folders,
        POST {BOX}/sessions, WS {BOX}/sessions/{{id}}, POST {BOX}/sessions/{{id}}/kill,
        PUT {BOX}/services/{{id}}, DELETE {BOX}/services/{{id}}, POST {BOX}/services/{{id}}/start,
        POST {BOX}/services/{{id}}/stop, POST {BOX}/services/{{id}}/restart,
        POST {BOX}/services/{{id}}/signal, POST {BOX}/wakes, DELETE {BOX}/wakes/{{id}},
        POST {SPRITE}/restart, POST {SPRITE}/upgrade, POST {SPRITE}/checkpoint, GET {SPRITE}/check,
        POST {SPRITE}/exec, WS {SPRITE}/exec, WS {SPRITE}/exec/{{id}}, POST {SPRITE}/exec/{{id}}/kill,
        WS {SPRITE}/control, WS {SPRITE}/proxy, WS {SPRITE}/ports/watch, WS {SPRITE}/fs/watch,
        PUT {SPRITE}/fs/write, DELETE {SPRITE}/fs/delete, POST {SPRITE}/fs/rename, POST {SPRITE}/fs/copy,
        POST {SPRITE}/fs/chmod, POST {SPRITE}/fs/chown,
        PUT {SPRITE}/services/{{id}}, DELETE {SPRITE}/services/{{id}}, POST {SPRITE}/services/{{id}},
        POST {SPRITE}/services/{{id}}/start, POST {SPRITE}/services/{{id}}/stop,
        POST {SPRITE}/services/{{id}}/restart,
        GET {SPRITE}/policy/{{kind}}, POST {SPRITE}/policy/{{kind}}, DELETE {SPRITE}/policy/{{kind}}
    """,
    "manage": f"""
        POST /v1/boxes, DELETE {BOX}, POST {BOX}/fork, POST {BOX}/archive,
        POST {BOX}/checkpoints/{{id}}/restore, PUT {BOX}/network, PATCH {BOX}/network,
        POST /v1/sprites, PUT {SPRITE}, DELETE {SPRITE}, POST {SPRITE}/checkpoints/{{id}}/restore,
        POST {SPRITE}/policy/network
    """,
    "admin": f"""
        DELETE {BOX}/checkpoints/{{id}}, PUT {BOX}/secrets/{{secret}}, DELETE {BOX}/secrets/{{secret}}
    """,
    "operator": """
        POST /v1/recover, POST /v1/verify, POST /v1/prune, PUT /v1/images/{image}, DELETE /v1/images/{image},
        POST /v1/images/{image}/pull, POST /v1/images/{image}/build, PUT /v1/passphrase
    """,
}
NEEDS = {route.strip(): role for role, routes in TABLE.items() for route in routes.split(",")}
