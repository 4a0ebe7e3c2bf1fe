"""The hub and its cache. Each case runs in a new process, since the hub's client reads its settings on import."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

LOAD = """
import sys
from palmtop import PalmtopError, importers
try:
    print(*importers.load(sys.argv[1]).graph.outputs, importers.load_tokenizer(sys.argv[1]) is not None)
except PalmtopError as error:
    print(error)
"""
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCE_FILES = {
    "modules.json",
    "1_Pooling/config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
}


@pytest.fixture
def broken_hub():
    """Answers every request with its `status`, or never if that is None."""
    finished = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            if server.status is None:
                finished.wait()
            else:
                self.send_error(server.status)

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.requests = 500, []
        server.settings = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_ETAG_TIMEOUT": "1"}
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server
        finished.set()
        server.shutdown()


def load(name, cache, **settings):
    environment = os.environ | {"HF_HUB_CACHE": str(cache), "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"} | settings
    command = [sys.executable, "-c", LOAD, name]
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True, timeout=300).stdout


def downloaded(cache):
    (snapshot,) = cache.glob("models--*/snapshots/*")
    return {path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("status", "message"),
    [(401, "Check the spelling"), (404, "Check the spelling"), (503, "503"), (None, "timed out")],
)
def test_a_model_that_cannot_be_had_fails_on_the_first_answer(tmp_path, broken_hub, status, message):
    broken_hub.status = status
    output = load("someone/bret", tmp_path, **broken_hub.settings)
    assert "'someone/bret' is not a file or folder" in output
    assert message in output
    assert len([path for path in broken_hub.requests if "someone/bret" in path]) == 1


def test_offline_mode(tmp_path, broken_hub):
    assert "HF_HUB_OFFLINE" in load("bert-base", tmp_path, HF_HUB_OFFLINE="1", **broken_hub.settings)
    assert not broken_hub.requests


def test_a_name_that_the_hub_cannot_have(tmp_path, broken_hub):
    assert "Check the spelling" in load("bert--base", tmp_path, **broken_hub.settings)


@pytest.mark.models
@pytest.mark.parametrize(
    ("name", "files"),
    [
        (MINILM, {"config.json", "tokenizer.json", "model.safetensors", *SENTENCE_FILES}),
        ("Xenova/all-MiniLM-L6-v2", {"config.json", "tokenizer.json", "onnx/model.onnx"}),
    ],
)
def test_only_what_is_needed_is_downloaded_and_only_once(tmp_path, broken_hub, name, files):
    first = load(name, tmp_path)
    assert first.startswith("last_hidden_state") and first.endswith("True\n")
    assert downloaded(tmp_path) == files | {"tokenizer_config.json", "special_tokens_map.json"}
    assert load(name, tmp_path, **broken_hub.settings) == first

    # As other programs leave the cache: with no list of files, and perhaps with no tokenizer.
    (listing,) = tmp_path.glob("models--*/trees/*")
    listing.unlink()
    assert load(name, tmp_path, **broken_hub.settings) == first
    assert not broken_hub.requests
    next(tmp_path.glob("models--*/snapshots/*/tokenizer.json")).unlink()
    assert load(name, tmp_path, **broken_hub.settings) == first.replace("True", "False")
    assert load(name, tmp_path) == first


@pytest.mark.models
def test_an_unsupported_model_is_refused_before_its_weights_are_downloaded(tmp_path):
    assert 'model_type to "gpt2"' in load("distilbert/distilgpt2", tmp_path)
    assert "model.safetensors" not in downloaded(tmp_path)
