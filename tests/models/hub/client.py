"""Runs the hub client as a program, on a small repository."""

import os
import random
import subprocess
from pathlib import Path

from tests.models.hub.mock_hub import etag_of

BUILD = Path(__file__).parents[3] / os.environ.get("ORIEL_BUILD_DIR", "build")
PROGRAM = BUILD / "tests/models/hub/locate_checkpoint"

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
DATA = random.Random(0).randbytes(300_000)
SMALL = {
    "config.json": b'{"model_type": "llama"}',
    "tokenizer.json": b'{"model": {}}',
    "generation_config.json": b"{}",
    "chat_template.jinja": b"{{ messages }}",
}
NEEDED = SMALL | {WEIGHTS: DATA}
UNWANTED = {"README.md": b"text", "pytorch_model.bin": b"x", "consolidated.safetensors": b"y"}


class Client:
    """Runs the client with an environment that names only the mock hub and a scratch home."""

    def __init__(self, home, hub):
        self.home = home
        self.cache = home / ".cache/huggingface/hub"
        self.repo = self.cache / "models--org--model"
        self.partial = self.repo / f"blobs/{etag_of(WEIGHTS, DATA)}.incomplete"
        self.env = {"HOME": str(home), "HF_ENDPOINT": hub.url}

    def start(self, model="org/model", revision="main", stderr=subprocess.PIPE, **env):
        return subprocess.Popen(
            [PROGRAM, model, revision],
            env=self.env | {name: str(value) for name, value in env.items()},
            cwd=self.home,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        )

    def finish(self, process, status=0):
        try:
            out, self.log = process.communicate(timeout=120)
        finally:
            process.kill()
        assert process.returncode == status, self.log
        return Path(out.strip())

    def locate(self, *args, **env):
        return self.finish(self.start(*args, **env))

    def error(self, *args, **env):
        self.finish(self.start(*args, **env), status=1)
        line = self.log.splitlines()[-1]
        assert line.startswith("error: "), self.log
        return line


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
