"""Downloads that break, stall, resume, arrive wrong or run side by side."""

import contextlib
import os
import pty
import shutil
import threading
import time

import pytest
from huggingface_hub import utils

from tests.models.hub.client import DATA, NEEDED, WEIGHTS, contents
from tests.models.hub.mock_hub import etag_of


def on_weights(hub, *faults):
    """Applies one fault to each of the next replies that carry the weights."""
    pending = list(faults)

    def tamper(request, reply):
        if request.to_storage and pending:
            vars(reply).update(pending.pop(0))

    hub.tamper = tamper


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_killed_download_resumes(client, hub):
    on_weights(hub, {"stop_after": 100_000, "hold": hub.closing})
    with client.start() as process:
        wait_until(lambda: client.partial.exists() and client.partial.stat().st_size == 100_000)
        process.kill()
    assert "no complete copy" in client.error(HF_HUB_OFFLINE=1)
    assert contents(client.locate()) == NEEDED
    assert [r.headers.get("range") for r in hub.downloads(WEIGHTS)] == [None, "bytes=100000-"]


def test_broken_and_stalled_connections_are_retried_while_they_make_progress(client, hub):
    stall = {"stop_after": 1000, "hold": hub.closing}
    on_weights(hub, {"status": 503}, stall, *[{"stop_after": 1000}] * 5, {"status": 429})
    assert contents(client.locate(HF_HUB_DOWNLOAD_TIMEOUT=1)) == NEEDED
    assert "stalled" in client.log
    assert hub.downloads(WEIGHTS)[-1].headers["range"] == "bytes=6000-"


def test_a_server_that_cannot_resume_starts_over(client, hub):
    on_weights(hub, {"stop_after": 1000}, {"status": 200, "body": DATA})
    assert contents(client.locate()) == NEEDED
    assert len(hub.downloads(WEIGHTS)) == 2


@pytest.mark.parametrize("left", [b"junk", DATA + b"junk"], ids=["short", "long"])
def test_a_corrupt_partial_file_is_replaced(client, left):
    client.partial.parent.mkdir(parents=True)
    client.partial.write_bytes(left)
    assert contents(client.locate()) == NEEDED


@pytest.mark.parametrize("name", ["config.json", WEIGHTS])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [(lambda body: body[::-1], "wrong hash"), (lambda body: body + b"x", "sent more than")],
)
def test_wrong_bytes_never_enter_the_cache(client, hub, name, spoil, message):
    def tamper(request, reply):
        if request.method == "GET" and request.path.endswith("/" + name):
            reply.body = spoil(reply.body)

    hub.tamper = tamper
    assert message in client.error()
    assert not list(client.repo.glob(f"snapshots/*/{name}"))
    assert not (client.repo / "blobs" / etag_of(name, NEEDED[name])).exists()


def test_a_full_or_unwritable_disk_is_reported(client, hub):
    (client.home / "file").touch()
    assert "writable folder" in client.error(HF_HUB_CACHE="file/cache")

    def inflate(request, reply):
        if "X-Linked-Size" in reply.headers:
            reply.headers["X-Linked-Size"] = str(2**60)

    hub.tamper = inflate
    assert "make room" in client.error()
    assert hub.downloads(WEIGHTS) == []


def test_two_processes_share_one_download(client, hub):
    release = threading.Event()
    on_weights(hub, {"stop_after": 1000, "hold": release})
    first = client.start()
    wait_until(lambda: hub.downloads(WEIGHTS))
    second = client.start()
    assert any("Waiting for another download" in line for line in second.stderr)
    release.set()
    assert contents(client.finish(first)) == contents(client.finish(second)) == NEEDED
    assert len(hub.downloads(WEIGHTS)) == 1


def test_a_lock_held_by_huggingface_hub_is_respected(client, hub):
    lock = client.cache / ".locks" / client.repo.name / f"{etag_of(WEIGHTS, DATA)}.lock"
    lock.parent.mkdir(parents=True)
    with utils.WeakFileLock(lock):
        process = client.start()
        assert any("Waiting for another download" in line for line in process.stderr)
        assert hub.downloads(WEIGHTS) == []
    assert contents(client.finish(process)) == NEEDED


def test_progress_is_a_bar_on_a_terminal_and_plain_lines_elsewhere(client):
    client.locate()
    assert "Downloading the weights of org/model (300.0 kB)" in client.log
    assert "\x1b" not in client.log
    shutil.rmtree(client.cache)
    screen, terminal = pty.openpty()
    client.locate(stderr=terminal)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    assert b"####] 100%  300.0 kB of 300.0 kB" in shown
