"""A stand-in for the Hub on 127.0.0.1, with the few routes that the real client needs for small files."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer


@dataclass
class Repository:
    private: bool
    commits: list = field(default_factory=lambda: [{".gitattributes": b""}])

    def sha(self, at=-1):
        return hashlib.sha1(repr(self.commits[at]).encode()).hexdigest()


class LocalHub(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Routes)
        self.url, self.repositories, self.requests = f"http://127.0.0.1:{self.server_port}", {}, []


class Routes(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def route(self):
        hub, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        hub.requests.append(self.path)
        if self.path == "/api/validate-yaml":
            return self.answer({})
        if self.path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked['organization']}/{asked['name']}"
            status = 409 if name in hub.repositories else 200
            hub.repositories.setdefault(name, Repository(asked.get("private") or asked.get("visibility") == "private"))
            return self.answer({"url": f"{hub.url}/{name}"}, status)
        name, rest = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/?]+)(.*)", self.path).groups()
        if (repository := hub.repositories.get(name)) is None:
            return self.answer({}, 404, X_Error_Code="RepoNotFound")
        if rest.startswith("/resolve/"):
            revision, file = rest.split("/")[2:]
            at = next((at for at in range(len(repository.commits)) if repository.sha(at) == revision), -1)
            if (content := repository.commits[at].get(file)) is None:
                return self.answer({}, 404, X_Error_Code="EntryNotFound")
            return self.answer(content, ETag=hashlib.sha1(content).hexdigest(), X_Repo_Commit=repository.sha(at))
        if rest.startswith("/preupload/"):
            asked = json.loads(body)["files"]
            return self.answer({"files": [each | {"uploadMode": "regular", "shouldIgnore": False} for each in asked]})
        if rest.startswith("/commit/"):
            sent = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
            new = {each["path"]: base64.b64decode(each["content"]) for each in sent}
            repository.commits.append(repository.commits[-1] | new)
            return self.answer({"commitUrl": f"{hub.url}/{name}/commit/x", "commitOid": repository.sha()})
        siblings = [{"rfilename": file} for file in repository.commits[-1]]
        return self.answer({"id": name, "private": repository.private, "sha": repository.sha(), "siblings": siblings})

    do_GET = do_HEAD = do_POST = route
