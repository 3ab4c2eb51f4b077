"""A stand-in for a schema registry: the calls of its documented REST API that serializers and readers make."""
import base64
import json
import re
import ssl
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from os.path import exists
from urllib.parse import unquote, urlparse


class Registry(ThreadingHTTPServer):
    """Serves on loopback. It answers 503 while a file named away exists, and logs each GET to requests.log."""

    def __init__(self, user_info=None, certificate=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.schemas, self.subjects, self.user_info = [], {}, user_info
        self.url = f"http{'s' if certificate else ''}://127.0.0.1:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def describe(self, number):
        return {**self.schemas[number - 1], "id": number, "guid": str(uuid.UUID(int=number << 64))}

    def register(self, subject, body):
        schema = {key: body[key] for key in ("schema", "schemaType", "references") if body.get(key) not in (None, [], "AVRO")}
        if schema not in self.schemas:
            self.schemas.append(schema)
        number, versions = self.schemas.index(schema) + 1, self.subjects.setdefault(subject, [])
        if number not in versions:
            versions.append(number)
        return {**self.describe(number), "subject": subject, "version": versions.index(number) + 1}

    def find(self, path):
        if match := re.fullmatch(r"/schemas/(ids|guids)/(.+)", path):
            number = int(match[2]) if match[1] == "ids" else uuid.UUID(match[2]).int >> 64
            if 0 < number <= len(self.schemas):
                return 200, self.describe(number)
            return 404, {"error_code": 40403, "message": "Schema not found"}
        if match := re.fullmatch(r"/subjects/([^/]+)/versions/(\d+)", path):
            subject, version = unquote(match[1]), int(match[2])
            if version <= len(self.subjects.get(subject, [])):
                return 200, {**self.describe(self.subjects[subject][version - 1]), "subject": subject, "version": version}
            return 404, {"error_code": 40402, "message": "Version not found"}
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        with open("requests.log", "a") as log:
            print(self.path, file=log)
        self.answer(lambda path: self.server.find(path))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.answer(lambda path: (200, self.server.register(unquote(path.split("/")[2]), body)))

    def answer(self, work):
        user_info = self.server.user_info
        if exists("away"):
            status, body = 503, {}
        elif user_info and self.headers["Authorization"] != "Basic " + base64.b64encode(user_info.encode()).decode():
            status, body = 401, {"error_code": 401, "message": "Unauthorized"}
        else:
            status, body = work(urlparse(self.path).path)
        text = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    def log_message(self, *_):
        pass
