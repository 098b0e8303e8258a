"""Every route, with the least role that it takes. A route that is missing here fails a test."""

BOX, SPRITE, SANDBOX = "/v1/boxes/{name}", "/v1/sprites/{name}", "/sandboxes/{name}"

TABLE = {
    None: "GET /healthz, GET /, GET /console/{file}, POST /v1/console/login",
    "read": f"""
        GET /v1/status, GET /v1/progress, POST /mcp, GET /v1/boxes, GET {BOX},
        GET /v1/usage, POST /v1/console/code, POST /v1/console/logout, GET /v1/console/identity,
        GET /metrics, GET /v1/images,
        GET /v1/keys, POST /v1/keys, DELETE /v1/keys,
        GET /v1/tokens, POST /v1/tokens, DELETE /v1/tokens/{{id}},
        PATCH /v1/tokens/{{id}}, POST /v1/tokens/{{id}}/rotate, GET /v1/defaults, GET /v1/deleted,
        GET /v1/secrets,
        GET {BOX}/checkpoints, GET {BOX}/checkpoints/{{id}}/diff, GET {BOX}/diff,
        GET {BOX}/stat, GET {BOX}/files, GET {BOX}/folders, GET {BOX}/sessions, GET {BOX}/wakes,
        GET {BOX}/entries,
        GET {BOX}/services, GET {BOX}/services/{{id}}, GET {BOX}/services/{{id}}/logs,
        GET {BOX}/events, GET {BOX}/network, GET {BOX}/refusals, GET {BOX}/secrets,
        GET {BOX}/urls/{{port}}, GET {BOX}/metrics,
        POST {BOX}/watches, GET {BOX}/watches/{{id}}, DELETE {BOX}/watches/{{id}},
        GET /v2/sandboxes, GET {SANDBOX}, GET {SANDBOX}/metrics,
        GET /snapshots, GET /templates/aliases/{{template}},
        GET /v1/sprites, GET {SPRITE}, GET {SPRITE}/exec, GET {SPRITE}/fs/read, GET {SPRITE}/fs/list,
        GET {SPRITE}/checkpoints, GET {SPRITE}/checkpoints/{{id}}, GET {SPRITE}/policy/network,
        GET {SPRITE}/services, GET {SPRITE}/services/{{id}}, GET {SPRITE}/services/{{id}}/logs
    """,
    "use": f"""
        URL /, POST {BOX}/login-link, WS {BOX}/ports/{{port}}, PATCH {BOX},
        POST {BOX}/sleep, POST {BOX}/wake, POST {BOX}/stop, POST {BOX}/restart, POST {BOX}/hold,
        POST {BOX}/checkpoints, POST {BOX}/exec, WS {BOX}/exec, PUT {BOX}/files, PUT {BOX}/folders,
        POST {BOX}/folders, DELETE {BOX}/files, POST {BOX}/files/move, GET {BOX}/sessions/{{id}}/output,
        POST {BOX}/sessions, WS {BOX}/sessions/{{id}}, POST {BOX}/sessions/{{id}}/kill,
        PUT {BOX}/services/{{id}}, DELETE {BOX}/services/{{id}}, POST {BOX}/services/{{id}}/start,
        POST {BOX}/services/{{id}}/stop, POST {BOX}/services/{{id}}/restart,
        POST {BOX}/services/{{id}}/signal, POST {BOX}/wakes, DELETE {BOX}/wakes/{{id}},
        PUT {BOX}/sessions/{{id}}/input, GET {BOX}/processes, POST {BOX}/code,
        GET {BOX}/contexts, POST {BOX}/contexts, POST {BOX}/contexts/{{id}}/restart,
        DELETE {BOX}/contexts/{{id}}, POST {SANDBOX}/connect, POST /v2{SANDBOX}/connect,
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
        POST {SPRITE}/policy/network, POST {BOX}/move, PUT {BOX}/urls/{{port}},
        POST /v1/delete, POST {BOX}/rename, POST {BOX}/restore, GET {BOX}/export, POST /v1/import,
        POST /sandboxes, POST /v2/sandboxes, DELETE {SANDBOX}, POST {SANDBOX}/pause, POST {SANDBOX}/timeout,
        PUT {SANDBOX}/paused-retention, PUT {SANDBOX}/network, POST {SANDBOX}/fork, POST {SANDBOX}/snapshots,
        DELETE /templates/{{template}}, POST /v1/recover
    """,
    "admin": f"""
        DELETE {BOX}/checkpoints/{{id}}, PUT {BOX}/secrets/{{secret}}, DELETE {BOX}/secrets/{{secret}}
    """,
    "operator": """
        POST /v1/verify, POST /v1/prune, PUT /v1/images/{image}, DELETE /v1/images/{image},
        POST /v1/images/{image}/pull, POST /v1/images/{image}/build, PUT /v1/passphrase,
        GET /v1/hosts, POST /v1/hosts/{host}/drain, POST /v1/hosts/{host}/resume, DELETE /v1/hosts/{host},
        POST /v1/fleet/rebuild, GET /v1/events, GET /v1/bucket,
        PUT /v1/secrets/{secret}, DELETE /v1/secrets/{secret}
    """,
}


def by_route(table):
    return {route.strip(): value for value, routes in table.items() for route in routes.split(",")}


NEEDS = by_route(TABLE)

# What a request must carry to be a valid one: a query, or a JSON body.
ARGUMENTS = {
    "POST /v1/console/login": {"code": "unknown"},
    "POST /mcp": {"jsonrpc": "2.0", "id": 1, "method": "tools/list"},
    "POST /v1/keys": {
        "keys": "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f"
    },
    "DELETE /v1/keys": "key=unknown",
    "POST /v1/tokens": {"name": "narrower"},
    "PATCH /v1/tokens/{id}": {"max_boxes": 1},
    "POST /v1/recover": {"name": "absent"},
    "POST /v1/boxes": {"name": "absent-copy", "from": "absent"},
    "POST /v1/sprites": {"name": "absent", "config": {"cpus": 999}},
    f"PATCH {BOX}": {"after_wake": "true"},
    "POST /v1/delete": {"labels": ["absent"]},
    f"POST {BOX}/rename": {"name": "absent-copy"},
    f"POST {BOX}/restore": {"from": "absent-copy"},
    f"POST {BOX}/hold": {"duration": "1m"},
    f"POST {BOX}/fork": {"names": ["absent-copy"]},
    f"POST {BOX}/exec": {"command": "true"},
    f"POST {BOX}/code": {"code": "1"},
    f"POST {BOX}/watches": {"path": "a"},
    "POST /sandboxes": {"timeout": -1},
    "POST /v2/sandboxes": {"timeout": -1},
    f"POST {SANDBOX}/timeout": {"timeout": 60},
    f"POST {BOX}/sessions": {"command": "true"},
    f"PUT {BOX}/services/{{id}}": {"command": "true"},
    f"POST {BOX}/services/{{id}}/signal": {"signal": "HUP"},
    f"POST {BOX}/wakes": {"when": "1h"},
    f"PUT {BOX}/network": {"mode": "off"},
    f"PUT {BOX}/urls/{{port}}": {"public": False},
    f"PATCH {BOX}/network": {"deny": ["site.test"]},
    f"PUT {BOX}/secrets/{{secret}}": {"value": "hush", "hosts": ["site.test"]},
    f"PUT {SPRITE}": {"labels": ["new"]},
    f"PUT {SPRITE}/services/{{id}}": {"cmd": "true"},
    f"POST {SPRITE}/services/{{id}}": {"name": "web", "signal": "HUP"},
    f"POST {SPRITE}/policy/network": {"rules": []},
    f"POST {BOX}/files/move": {"from": "a", "to": "b"},
    f"POST {SPRITE}/fs/rename": {"source": "a", "dest": "b"},
    f"POST {SPRITE}/fs/copy": {"source": "a", "dest": "b"},
    f"POST {SPRITE}/fs/chmod": {"path": "a", "mode": "600"},
    **dict.fromkeys(
        [
            *(f"GET {BOX}/{what}" for what in ("stat", "entries", "files", "folders")),
            *(f"POST {BOX}/folders", f"DELETE {BOX}/files"),
            *(f"PUT {BOX}/{what}" for what in ("files", "folders")),
            *(f"GET {SPRITE}/fs/{verb}" for verb in ("read", "list")),
            f"PUT {SPRITE}/fs/write",
            f"DELETE {SPRITE}/fs/delete",
        ],
        "path=a",
    ),
}

# What that request gets from a caller who is let in, where it is not 404 for a box that is absent, or 200
# for a route that names no box.
UNUSUAL_ANSWERS = {
    101: f"WS {BOX}/ports/{{port}}, WS {BOX}/exec, WS {BOX}/sessions/{{id}}",
    201: "POST /v1/console/code, POST /v1/keys, POST /v1/tokens",
    204: "POST /v1/console/logout",
    400: "POST /v1/sprites, POST /v1/import, POST /sandboxes, POST /v2/sandboxes",
    401: "POST /v1/console/login",
    404: """
        GET /console/{file}, DELETE /v1/keys, DELETE /v1/tokens/{id}, POST /v1/boxes, URL /,
        GET /templates/aliases/{template}, DELETE /templates/{template},
        PATCH /v1/tokens/{id}, POST /v1/tokens/{id}/rotate, POST /v1/recover
    """,
    501: f"""
        GET {SPRITE}/check, POST {SPRITE}/exec, WS {SPRITE}/ports/watch, WS {SPRITE}/fs/watch,
        POST {SPRITE}/fs/chown,
        GET {SPRITE}/policy/{{kind}}, POST {SPRITE}/policy/{{kind}}, DELETE {SPRITE}/policy/{{kind}}
    """,
}
ANSWERS = {route: 404 if "{name}" in route else 200 for route in NEEDS} | by_route(UNUSUAL_ANSWERS)
