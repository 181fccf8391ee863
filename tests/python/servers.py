"""A server on loopback with one file, which can be told to misbehave."""

import re
import threading
import zlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        self.reply(200, self.server.content, {}, sent=0)

    def do_GET(self):
        server = self.server
        with server.lock:
            server.requests.append(self.headers["Range"])
            fault = server.fault(len(server.requests) - 1)
        if fault == "redirect" and self.path != "/moved":
            return self.reply(302, b"", {"Location": "/moved"})
        if isinstance(fault, int):
            return self.reply(fault, b"no", {})
        if isinstance(fault, bytes):
            server.serve(fault)
        content = server.content
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        if not asked or fault == "whole":
            return self.reply(200, content, {})
        start, end = int(asked[1]), min(int(asked[2]) + 1, len(content))
        start += fault == "shifted"
        end = start + (end - start + 1) // 2 if fault == "less" else end
        stated = {"Content-Range": f"bytes {start}-{end - 1}/{len(content)}"}
        self.reply(206, content[start:end], stated, (end - start) // 2 if fault == "cut" else None)

    def reply(self, status, body, headers, sent=None):
        self.send_response(status)
        tag = {"ETag": self.server.tag} if self.server.has_tags else {}
        for name, value in {**headers, **tag, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.close_connection = sent is not None
        with self.server.lock:
            self.server.bytes_sent += len(body[:sent])
        self.wfile.write(body[:sent])


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def serve(self, content):
        self.content, self.tag = content, f'"{zlib.crc32(content)}"'

    def handle_error(self, request, client_address):
        """A client may hang up on a reply that it does not want."""


@contextmanager
def serving(content, fault=lambda number: None, has_tags=True, tls=None):
    """`fault` gives, for each request's number, a status, new content or a misdeed's name."""
    with Server(("127.0.0.1", 0), Handler) as server:
        server.serve(content)
        server.fault, server.has_tags, server.lock = fault, has_tags, threading.Lock()
        server.requests, server.bytes_sent = [], 0
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.address = f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}/scene.jph"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
