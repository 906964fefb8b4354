"""A small server with the part of the Schema Registry's REST API that the serializers use."""

import base64
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Registry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.schemas = []
        self.subjects = {}
        self.lookups = 0
        self.failure = None
        """An HTTP status to answer everything with, or "hang up"."""
        self.credentials = None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def server_close(self):
        self.shutdown()
        super().server_close()

    def entry(self, subject, version):
        number = self.subjects[subject][version - 1]
        return self.schemas[number - 1] | {"id": number, "subject": subject, "version": version}

    def register(self, subject, schema):
        if schema not in self.schemas:
            self.schemas.append(schema)
        number, versions = self.schemas.index(schema) + 1, self.subjects.setdefault(subject, [])
        if number not in versions:
            versions.append(number)
        return self.entry(subject, versions.index(number) + 1)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry, url = self.server, urlsplit(self.path)
        registry.lookups += 1
        if registry.failure == "hang up":
            return
        basic = registry.credentials and f"Basic {base64.b64encode(registry.credentials.encode()).decode()}"
        if registry.failure or (basic and self.headers["Authorization"] != basic):
            self._reply(registry.failure or 401, {"error_code": registry.failure or 401, "message": "no"})
            return
        found = None
        if (match := re.fullmatch(r"/schemas/ids/(\d+)", url.path)) and 0 < int(match[1]) <= len(
            registry.schemas
        ):
            found = registry.schemas[int(match[1]) - 1]
        elif match := re.fullmatch(r"/subjects/([^/]+)/versions/(\d+)", url.path):
            found = registry.entry(unquote(match[1]), int(match[2]))
        if found and found.get("schemaType") == "PROTOBUF" and "format=serialized" not in url.query:
            found = found | {"schema": 'syntax = "proto3";'}
        self._reply(200 if found else 404, found or {"error_code": 40403, "message": "Schema not found"})

    def do_POST(self):
        subject = unquote(urlsplit(self.path).path.split("/")[2])
        schema = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._reply(200, self.server.register(subject, schema))

    def _reply(self, status, content):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
