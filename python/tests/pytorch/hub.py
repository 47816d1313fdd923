"""A stand-in for Hugging Face's hub on loopback, with the routes that its libraries use to read a data set."""

import hashlib
import http.server
import json
import re
import threading
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN = "hf_the_only_token_that_is_let_in"
ROUTE = re.compile(r"/(api/)?datasets/([^/]+/[^/]+)(?:/(revision|tree|paths-info|resolve)/([^/]+)(?:/(.*))?)?")


class Hub(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.branches, self.gated, self.private, self.downloads = {}, {}, set(), set(), []
        self.broken = False
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def push(self, repository, files, branch="main"):
        files = {name: content.encode() if isinstance(content, str) else content for name, content in files.items()}
        commit = hashlib.sha1(repr((repository, sorted(files.items()))).encode()).hexdigest()
        self.commits[repository, commit] = files
        self.branches.setdefault(repository, {})[branch] = commit
        return commit


def entries(files):
    folders = {name[: slash.start()] for name in files for slash in re.finditer("/", name)}
    listed = [{"type": "directory", "path": name, "oid": "0" * 40, "size": 0} for name in sorted(folders)]
    return listed + [
        {"type": "file", "path": name, "oid": hashlib.sha1(content).hexdigest(), "size": len(content)}
        for name, content in sorted(files.items())
    ]


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=b"{}", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        form = parse_qs(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
        if hub.broken or not (route := ROUTE.fullmatch(url.path)):
            return self.answer(503 if hub.broken else 404)
        _, repository, verb, revision, path = route.groups()
        revision, path = unquote(revision or "main"), unquote(path or "")
        let_in = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        if repository not in hub.branches or (repository in hub.private and not let_in):
            return self.answer(404 if let_in else 401, X_Error_Code="RepoNotFound")
        commit = hub.branches[repository].get(revision, revision)
        if (files := hub.commits.get((repository, commit))) is None:
            return self.answer(404, X_Error_Code="RevisionNotFound")
        if verb == "resolve" and repository in hub.gated and not let_in:
            return self.answer(401, X_Error_Code="GatedRepo")
        if verb == "resolve" and path in files:
            if self.command == "GET":
                hub.downloads.append(path)
            return self.answer(200, files[path], X_Repo_Commit=commit, ETag=hashlib.sha1(files[path]).hexdigest())
        if verb == "paths-info":
            return self.answer(200, [entry for entry in entries(files) if entry["path"] in form["paths"]])
        if verb == "tree":
            deep = parse_qs(url.query).get("recursive", [""])[0].lower() == "true"
            inside = re.compile(re.escape(path and path + "/") + (".+" if deep else "[^/]+"))
            if below := [entry for entry in entries(files) if inside.fullmatch(entry["path"])]:
                return self.answer(200, below)
        if verb in ("tree", "resolve"):
            return self.answer(404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        return self.answer(200, {"id": repository, "sha": commit})

    do_HEAD = do_POST = do_GET
