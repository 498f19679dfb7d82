"""A server whose memory is capped."""

import json
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from tests.e2e.support.dialects import ROUTES, body_for
from tests.e2e.support.server import Server
from tools.soak.model import memory_of, tiny_server

MIB = 1 << 20
pytestmark = pytest.mark.unsanitized("it caps the memory")


@pytest.mark.parametrize("limit", ["as", "data"])
def test_a_small_model_serves_under_a_small_cap(scripted_folder: Path, limit: str) -> None:
    launcher = ["prlimit", f"--{limit}={700 * MIB}"]
    with Server(scripted_folder, "--threads", 2, launcher=launcher) as server:
        assert server.complete("1")["choices"][0]["text"] == "a END b"


def test_sixteen_oversize_chats_are_refused_under_a_cap_and_others_go_on(tmp_path: Path) -> None:
    schema = {"type": "json_schema", "schema": {"type": "object"}}
    texts = ["p" * 15_000_000, "pq r\n" * 2_500_000]
    bodies = [
        (route, json.dumps(body_for(route, texts[i % 2], **fields)).encode())
        for i, route in enumerate(ROUTES)
        for fields in ({}, {"response_format": schema})
    ]
    launcher = ["prlimit", f"--as={1024 * MIB}"]
    with tiny_server(tmp_path, launcher=launcher) as server, ThreadPoolExecutor(16) as pool:
        giants = [pool.submit(server.request, "POST", *bodies[i % 6]) for i in range(16)]
        while wait(giants, timeout=0.05).not_done:
            server.post(ROUTES[0], body_for(ROUTES[0], "p"))
        for answer in (giant.result() for giant in giants):
            assert answer.status == 400
            assert b"context_length_exceeded" in answer.body or b"is too long" in answer.body
        assert server.peak_memory() < 256 * MIB


@pytest.mark.parametrize("item", ["{}", "0", '{"":0}', '"\\n"'])
def test_parsing_takes_a_small_multiple_of_a_body(tmp_path: Path, item: str) -> None:
    body = f'{{"prompt": "p", "other": [{",".join([item] * 1_000_000)}]}}'.encode()
    with tiny_server(tmp_path) as server:
        before = memory_of(server, "VmHWM")
        server.post("/tokenize", body)
        assert memory_of(server, "VmHWM") - before < 8 * len(body) + 2 * MIB
