"""A web server for a box, on the standard library alone. It answers with the request that it got."""

import base64
import hashlib
import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event

released = Event()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.headers["Upgrade"]:
            return self.echo_frames()
        if self.path == "/slowly":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nfirst\r\n")
            released.wait()
            return self.wfile.write(b"4\r\nlast\r\n0\r\n\r\n")
        if self.path == "/nonsense":
            self.close_connection = True
            return self.wfile.write(b"SSH-2.0\r\n\r\n")
        if self.path == "/release":
            released.set()
        seen = {
            "path": self.path,
            "port": self.server.server_port,
            "headers": dict(self.headers),
            "body": hashlib.sha256(self.body()).hexdigest(),
        }
        answer = json.dumps(seen).encode()
        self.send_response(200)
        self.send_header("Set-Cookie", "own=1; Domain=localhost; Path=/")
        self.send_header("Set-Cookie", "box_login=forged")
        self.send_header("Access-Control-Allow-Origin", self.headers["Origin"] or "*")
        self.send_header("Access-Control-Allow-Credentials", "true")
        self.send_header("Content-Length", len(answer))
        self.end_headers()
        self.wfile.write(answer)

    do_POST = do_GET

    def body(self):
        data = self.rfile.read(int(self.headers["Content-Length"] or 0))
        while self.headers["Transfer-Encoding"] and (size := int(self.rfile.readline(), 16)):
            data += self.rfile.read(size + 2)[:-2]
        self.close_connection = True
        return data

    def echo_frames(self):
        if self.path == "/elsewhere":
            return self.wfile.write(b"HTTP/1.1 302 Found\r\nLocation: /\r\nContent-Length: 0\r\n\r\n")
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header(
            "Sec-WebSocket-Accept", base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        )
        self.send_header("Sec-WebSocket-Protocol", "chat")
        self.send_header("X-Saw-Authorization", str(self.headers["Authorization"]))
        self.end_headers()
        self.close_connection = True
        while head := self.rfile.read(6):
            payload = bytes(
                byte ^ head[2 + index % 4] for index, byte in enumerate(self.rfile.read(head[1] & 127))
            )
            if payload == b"bye":
                return self.wfile.write(b"\x88\x06\x0f\xa1done")
            self.wfile.write(bytes([head[0], len(payload)]) + payload)


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8000), Handler).serve_forever()
