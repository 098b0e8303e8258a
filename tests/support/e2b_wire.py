"""E2B's protocol with no SDK, for what an SDK would not send or would not show."""

import base64
import hashlib
import json
import struct

import httpx


def frame(message, flags=0):
    data = json.dumps(message).encode()
    return struct.pack("!BI", flags, len(data)) + data


def messages(body):
    while body:
        end = 5 + int.from_bytes(body[1:5])
        yield json.loads(body[5:end])
        body = body[end:]


class Api:
    def __init__(self, host, key=None):
        self.host = host
        self.key = key or host.token

    def ask(self, method, path, body=None, status=None, headers=None, **options):
        headers = {"X-API-Key": self.key, **(headers or {})}
        answer = send(self.host, method, path, json=body, headers=headers, **options)
        assert answer.status_code == status if status else answer.is_success, answer.text
        return answer

    def refusal(self, status, method, path, body=None, **options):
        said = self.ask(method, path, body, status, **options).json()
        assert said.keys() == {"code", "message"} and said["code"] == status
        return said["message"]

    def create(self, headers=None, **body):
        body = {"templateID": "base", "memoryMB": 512, "cpuCount": 1, "timeout": 3600, **body}
        return Sandbox(self, self.ask("POST", "/v2/sandboxes", body, 201, headers).json())

    def names(self, **query):
        return [each["sandboxID"] for each in self.ask("GET", "/v2/sandboxes", params=query).json()]


class Sandbox:
    def __init__(self, api, handle):
        self.api, self.handle, self.name = api, handle, handle["sandboxID"]
        self.route = f"/sandboxes/{self.name}"
        self.access, self.traffic = handle["envdAccessToken"], handle["trafficAccessToken"]

    def post(self, action, status=None, **body):
        return self.api.ask("POST", f"{self.route}/{action}", body, status)

    def info(self):
        return self.api.ask("GET", self.route).json()

    def call(self, method, path, headers=None, **options):
        own = {"E2b-Sandbox-Id": self.name, "X-Access-Token": self.access}
        return send(self.api.host, method, path, headers=own | (headers or {}), **options)

    def health(self, **headers):
        return self.call(
            "GET", "/health", {name.replace("_", "-"): text for name, text in headers.items()}
        ).status_code

    def sh(self, text):
        start = frame({"process": {"cmd": "/bin/bash", "args": ["-c", text]}, "stdin": False})
        *events, last = messages(self.call("POST", "/process.Process/Start", content=start).content)
        assert last == {} and events[-1]["event"]["end"]["exitCode"] == 0, (events, last)
        outputs = (each["event"].get("data", {}).get("stdout", "") for each in events)
        return b"".join(map(base64.b64decode, outputs)).decode().strip()

    def signed(self, path, operation="read"):
        digest = hashlib.sha256(f"{path}:{operation}::{self.access}".encode()).digest()
        return {"path": path, "signature": "v1_" + base64.b64encode(digest).decode().rstrip("=")}

    def visit(self, port, path="/", **headers):
        headers = {name.replace("_", "-"): text for name, text in headers.items()}
        return send(
            self.api.host,
            "GET",
            path,
            headers={"Host": f"{port}-{self.name}.{self.handle['domain']}"} | headers,
        )


def send(host, method, path, **options):
    return httpx.request(method, host.url + path, trust_env=False, timeout=120, **options)
