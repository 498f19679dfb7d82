"""A GPU that fails, with the faults injected in the emulator."""

import itertools
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.support.emulator import Emulated
from tests.e2e.support.scripted import cue
from tests.e2e.support.server import ServerExited, patience, wait_until
from tests.e2e.support.tiny import tiny_checkpoint

ENDLESS = {"model": "test", "prompt": [0], "max_tokens": 100_000, "ignore_eos": True}


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [
        ("kernel", "CUDA failed to .*illegal memory access"),
        ("launch", "CUDA failed to .*too many resources"),
        ("cublas", "cuBLAS failed to multiply"),
        ("silence", "the GPU has not answered for 3 s"),
        ("full-queue", "the GPU has not answered for 3 s"),
    ],
)
def test_a_fault_fails_every_request_turns_health_red_and_ends_the_server(
    scripted_folder, tmp_path, trouble, cause
):
    flags = ("--device-timeout", 3) if "answered" in cause else ()
    server = Emulated(scripted_folder, *flags, troubles=tmp_path)
    try:
        with ThreadPoolExecutor() as threads:
            whole = threads.submit(server.request, "POST", "/v1/completions", ENDLESS)
            stream = threads.submit(
                server.request, "POST", "/v1/completions", ENDLESS | {"stream": True}
            )
            wait_until(lambda: server.get("/v1/cache/status")["running"] == 2)
            server.complete([0], max_tokens=2)  # So that the stream has begun.
            (tmp_path / trouble).touch()
            # Only a long prompt is sure to reach cuBLAS.
            late = ENDLESS | {"prompt": [1] * 200}
            late = threads.submit(server.request, "POST", "/v1/completions", late)
            wait_until(lambda: server.request("GET", "/health").status == 503)
            for answer in (whole.result(), late.result()):
                assert answer.status == 503
                assert re.search(cause, answer.json()["error"]["message"])
            assert re.search(f'data: {{"error".*{cause}', stream.result().body.decode())
        assert server.process.wait(patience(120)) == 1
        assert re.search(f"oriel: error: .*{cause}", server.output())
    finally:
        server.stop()


def test_a_request_that_waits_for_a_silent_gpu_to_load_its_prefix_fails(scripted_folder, tmp_path):
    flags = ("--kv-cache-size", "48KiB", "--host-cache-size", "1MiB", "--device-timeout", 3)
    server = Emulated(scripted_folder, *flags, troubles=tmp_path)
    try:
        for token in (0, 1, 2):
            server.complete([token] * 150, max_tokens=1)
        steps = server.get("/v1/cache/status")["steps"]
        (tmp_path / "silence").touch()
        with ThreadPoolExecutor() as threads:
            again = ENDLESS | {"prompt": [0] * 150, "max_tokens": 1}
            answer = threads.submit(server.request, "POST", "/v1/completions", again)
            wait_until(lambda: server.request("GET", "/health").status == 503)
            assert server.get("/v1/cache/status")["steps"] == steps, "it did not wait for a load"
            assert answer.result().status == 503
        assert server.process.wait(patience(120)) == 1
    finally:
        server.stop()


def test_a_gpu_that_is_silent_at_start_up_ends_the_server(scripted_folder, tmp_path):
    (tmp_path / "silence").touch()
    with pytest.raises(ServerExited, match="has not answered for 1 s") as exit_:
        Emulated(scripted_folder, "--device-timeout", 1, troubles=tmp_path)
    assert exit_.value.status == 1


def test_with_no_memory_for_a_graph_its_steps_run_launch_by_launch(scripted_folder, tmp_path):
    (tmp_path / "graph-memory").touch()
    with Emulated(scripted_folder, troubles=tmp_path) as server:
        assert server.complete(cue("emoji"), temperature=0)["choices"][0]["text"] == "🙂"


@pytest.mark.parametrize(
    ("family", "flags"), [("gpt_oss", ()), ("granitemoehybrid", ("--moe-backend", "offload"))]
)
def test_every_allocation_that_fails_at_start_up_says_what_to_do(tmp_path, family, flags):
    model = tiny_checkpoint(family)
    flags += ("--max-seq-len", 64, "--max-running-requests", 4, "--max-prefill-length", 16)
    for number in itertools.count(1):
        try:
            with Emulated(model, *flags, troubles=tmp_path, failing_allocation=number) as server:
                server.complete([1, 2, 3], max_tokens=4)
                if "failing an allocation" not in server.output():
                    break
        except ServerExited as exit_:
            assert exit_.status == 1, exit_.output
            advice = r"oriel: error: .*memory.*(lower --|use a smaller model)"
            assert re.search(advice, exit_.output), exit_.output
    assert number > 40
