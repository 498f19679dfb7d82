"""A hub that is slow, down or closed, with huggingface_hub on the same mock as the oracle.

Neither client really waits between its tries. Each adds the seconds to the hub's clock instead.
"""

import email.utils
import fcntl
import math
import time
import types

import pytest
from huggingface_hub import errors
from huggingface_hub.utils import _http

from tests.models.hub.client import NEEDED, WEIGHTS, contents
from tests.models.hub.mock_hub import etag_of


class Clock:
    def __init__(self, file):
        self.file = file
        self.reset()

    def reset(self):
        self.file.write_text("")

    def advance(self, seconds):
        with self.file.open("a") as waits:
            print(seconds, file=waits)

    def now(self):
        return sum(map(float, self.file.read_text().split()))


@pytest.fixture
def clock(client, monkeypatch):
    clock = Clock(client.home / "waits")
    client.env["WAITS"] = str(clock.file)
    timeless = types.SimpleNamespace(**vars(time) | {"sleep": clock.advance})
    monkeypatch.setattr(_http, "time", timeless)
    return clock


def answer(hub, status, headers, when=lambda request: True, body=b""):
    def tamper(request, reply):
        if when(request):
            vars(reply).update(status=status, headers=headers(), body=body)

    hub.tamper = tamper


def rate_limit(left):
    return {"RateLimit": f'"resolvers";r=0;t={left}'}


@pytest.mark.parametrize(
    ("status", "headers", "seconds", "to_storage"),
    [
        (429, rate_limit, 8, False),
        (429, rate_limit, 290, False),
        (429, rate_limit, 290, True),
        (429, lambda left: {"Retry-After": left}, 120, False),
        (429, lambda left: {"RateLimit": '"resolvers";r=70;t=290'}, 2, False),
        (503, lambda left: {}, 6, False),
        (502, lambda left: {}, 23, False),
        (408, lambda left: {}, 23, True),
    ],
)
def test_an_outage_that_huggingface_hub_outlasts_is_outlasted(
    client, hub, clock, oracle_download, status, headers, seconds, to_storage
):
    answer(
        hub,
        status,
        lambda: headers(math.ceil(seconds - clock.now())),
        lambda request: request.to_storage == to_storage and clock.now() < seconds,
    )
    oracle_download(WEIGHTS, client.home / "oracle")
    theirs = clock.now()
    clock.reset()
    assert contents(client.locate()) == NEEDED
    assert seconds <= clock.now() <= theirs + 1


def test_retry_after_may_be_a_date(client, hub, clock):
    date = email.utils.formatdate(time.time() + 3000, usegmt=True)
    answer(hub, 503, lambda: {"Retry-After": date}, lambda request: clock.now() < 2000)
    assert contents(client.locate()) == NEEDED


@pytest.mark.parametrize(
    ("status", "headers", "words"),
    [
        (503, {}, "status 503; try again later"),
        (429, rate_limit(8), "rate limit, which is used up for 8 s; try again later, or set HF_"),
    ],
)
def test_a_lasting_outage_is_not_blamed_on_the_network(
    client, hub, clock, oracle_download, status, headers, words
):
    answer(hub, status, lambda: headers)
    with pytest.raises(errors.LocalEntryNotFoundError):
        oracle_download(WEIGHTS, client.home / "oracle")
    theirs = clock.now()
    clock.reset()
    error = client.error()
    assert words in error and "network" not in error
    assert clock.now() >= theirs


def test_a_wait_of_more_than_an_hour_is_reported_at_once(client, hub, clock):
    answer(hub, 429, lambda: rate_limit(86400))
    assert "86400 s" in client.error()
    assert clock.now() == 0


UPDATED = {name: data + b" " for name, data in NEEDED.items()}


@pytest.mark.parametrize("method", ["HEAD", "GET"])
@pytest.mark.parametrize("headers", [rate_limit(3000), {"Retry-After": 3000}, {"Retry-After": 20}])
def test_a_cached_model_does_not_wait_long_for_its_update(client, hub, clock, method, headers):
    cached = client.locate()
    route = f"/resolve/{hub.commit(UPDATED)}/"
    answer(hub, 429, lambda: headers, lambda r: r.method == method and route in r.path)
    assert client.locate() == cached
    assert "has moved" in client.log
    assert clock.now() <= 30
    assert "Using the cached copy" in client.log and "rate limit" in client.log.splitlines()[-1]


@pytest.mark.parametrize("files", [1, 2])
def test_the_waits_for_an_updates_files_add_up(client, hub, clock, files):
    cached = client.locate().name
    commit = hub.commit(UPDATED)
    refusals = {f"/org/model/resolve/{commit}/{name}": True for name in list(UPDATED)[:files]}
    answer(hub, 429, lambda: rate_limit(20), lambda request: refusals.pop(request.path, False))
    assert client.locate().name == (commit if files == 1 else cached)
    assert clock.now() == 21


def test_a_cached_model_does_not_wait_long_for_anothers_stalled_download(client, hub, clock):
    cached = client.locate()
    route = f"/resolve/{hub.commit(UPDATED)}/"
    # This wait leaves a second of the client's patience.
    answer(hub, 429, lambda: rate_limit(28), lambda r: route in r.path and clock.now() == 0)
    lock = client.cache / ".locks" / client.repo.name / f"{etag_of(WEIGHTS, UPDATED[WEIGHTS])}.lock"
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert client.locate() == cached
    assert "makes no progress" in client.log


def test_a_slow_look_up_gets_longer_the_second_time(client, hub, clock, oracle_download):
    def delay(request, reply):
        if request.method == "HEAD" and request.path.endswith("/resolve/main/config.json"):
            hub.closing.wait(0.2)

    hub.tamper = delay
    oracle_download("config.json", client.home / "oracle", etag_timeout=0.05)
    assert contents(client.locate(HF_HUB_ETAG_TIMEOUT=0.05)) == NEEDED
    assert client.log.count("trying again") == 1


def test_a_cached_model_hears_from_a_slow_hub_that_its_branch_has_moved(client, hub):
    client.locate()
    commit = hub.commit(NEEDED)
    hub.tamper = lambda request, reply: "/main/" in request.path and hub.closing.wait(0.6)
    assert client.locate().name == commit


@pytest.mark.parametrize(
    ("status", "code", "reason", "advice"),
    [
        (401, "", "Invalid credentials in Authorization header", "rejects the token in HF_TOKEN"),
        (403, "GatedRepo", "Your request is awaiting a review from the repo authors.", "is gated"),
        (403, "", "Access to this resource is disabled.", "status 403"),
        (403, "", "Enable access to gated repositories in your token's settings.", "HF_TOKEN"),
    ],
)
def test_the_hubs_reason_and_its_id_for_the_request_are_given(
    client, hub, oracle_download, status, code, reason, advice
):
    headers = {"X-Error-Code": code, "X-Error-Message": reason, "X-Request-Id": "Root=1-abc"}
    answer(hub, status, lambda: headers)
    with pytest.raises((errors.HfHubHTTPError, errors.LocalEntryNotFoundError)) as theirs:
        oracle_download(WEIGHTS, client.home / "oracle", token="hf_secret")
    ours = client.error(HF_TOKEN="hf_secret")
    for text in (f"{theirs.value} {theirs.value.__cause__}", ours):
        assert reason in text and "Root=1-abc" in text
    assert advice in ours and "no such model" not in ours and "secret" not in ours


def test_a_reason_in_the_body_is_given_unless_it_is_a_web_page(client, hub):
    headers = {"Content-Type": "application/json"}
    answer(hub, 400, lambda: headers, lambda request: request.to_storage, b'{"error": "Expired"}')
    assert "Expired" in client.error()
    headers["Content-Type"] = "text/html"
    assert "Expired" not in client.error()


def test_the_hubs_warning_is_logged(client, hub):
    hub.tamper = lambda request, reply: reply.headers.update({"X-HF-Warning": "auth; Sign in."})
    client.locate()
    assert client.log.count("says: Sign in.") == 1
