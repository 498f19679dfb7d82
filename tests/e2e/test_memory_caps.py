"""A server whose memory is capped."""

from pathlib import Path

import pytest

from tests.e2e.support.server import Server

MIB = 1 << 20
pytestmark = pytest.mark.unsanitized("it caps the memory")


@pytest.mark.parametrize("limit", ["as", "data"])
def test_a_small_model_serves_under_a_small_cap(scripted_folder: Path, limit: str) -> None:
    launcher = ["prlimit", f"--{limit}={700 * MIB}"]
    with Server(scripted_folder, "--threads", 2, launcher=launcher) as server:
        assert server.complete("1")["choices"][0]["text"] == "a END b"
