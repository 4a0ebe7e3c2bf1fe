"""A hub that limits requests or drops a commit. Each load is a new process, as in `test_hub`."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from checkpoints import save_checkpoint

pytestmark = [pytest.mark.slow, pytest.mark.models]

NAME, OLD, NEW = "someone/bert", "a" * 40, "b" * 40
COMPILE = f"""
import palmtop
with palmtop.compile({NAME!r}) as model:
    print(model.run({{"input_ids": [[1]]}})["last_hidden_state"].shape[-1])
"""


class Handler(BaseHTTPRequestHandler):
    """Serves `commits`, which are folders by hash. The last is the main branch."""

    def do_GET(self):
        commits, path = self.server.commits, urlsplit(self.path).path
        if NAME not in path:
            return self.answer(404)
        if self.server.limits and (self.command, path) not in self.server.limited:
            self.server.limited.add((self.command, path))
            return self.answer(429, headers={"Retry-After": "0"})
        verb, revision, name = [*path.partition(NAME)[2].split("/", 3)[1:], "", "", ""][:3]
        commit = list(commits)[-1] if revision in ("", "main") else revision
        if commit not in commits:
            return self.answer(404, headers={"X-Error-Code": "RevisionNotFound"})
        files = {file.name: file.read_bytes() for file in commits[commit].iterdir()}
        hashes = {file: hashlib.sha1(content).hexdigest() for file, content in files.items()}
        if verb == "resolve":
            return self.answer(200, files[name], {"X-Repo-Commit": commit, "ETag": hashes[name]})
        tree = [{"type": "file", "path": file, "size": len(files[file]), "oid": hashes[file]} for file in files]
        return self.answer(200, json.dumps(tree if verb == "tree" else {"id": NAME, "sha": commit}).encode())

    do_HEAD = do_GET

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)


@pytest.fixture
def hub(tmp_path):
    save_checkpoint(tmp_path / OLD, layers=0, width=6)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.commits, server.limits, server.limited = {OLD: tmp_path / OLD}, False, set()
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server
        server.shutdown()


def compiled_width(hub, folder):
    environment = os.environ | {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "HF_HUB_CACHE": str(folder / "hub"),
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
    }
    return int(subprocess.check_output([sys.executable, "-c", COMPILE], env=environment, timeout=300))


def test_each_request_waits_for_a_rate_limit(hub, tmp_path):
    hub.limits = True
    assert compiled_width(hub, tmp_path) == 6


def test_a_cache_in_which_another_program_left_only_the_configuration(hub, tmp_path):
    assert compiled_width(hub, tmp_path) == 6
    for path in [*tmp_path.glob("hub/*/trees/*"), *tmp_path.glob("hub/*/snapshots/*/model.safetensors")]:
        path.unlink()
    assert compiled_width(hub, tmp_path) == 6


def test_a_cached_commit_is_kept_until_the_hub_drops_it(hub, tmp_path):
    assert compiled_width(hub, tmp_path) == 6
    save_checkpoint(tmp_path / NEW, layers=0, width=12)
    hub.commits[NEW] = tmp_path / NEW
    (weights,) = tmp_path.glob("hub/*/snapshots/*/model.safetensors")
    weights.unlink()
    assert compiled_width(hub, tmp_path) == 6
    weights.unlink()
    del hub.commits[OLD]
    assert compiled_width(hub, tmp_path) == 12
