"""The hub client against a mock hub, with huggingface_hub as the oracle for the cache's layout."""

import contextlib
import os
import pty
import random
import shutil
import ssl
import subprocess
import threading
import time
from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub import constants, errors, utils

from tests.models.hub.mock_hub import MockHub, etag_of, weight_index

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


@pytest.fixture
def hub():
    with contextlib.closing(MockHub()) as hub:
        hub.commit(NEEDED | UNWANTED)
        yield hub


@pytest.fixture
def client(tmp_path, hub):
    return Client(tmp_path, hub)


@pytest.fixture
def oracle_download(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    return lambda name, cache, **options: huggingface_hub.hf_hub_download(
        "org/model", name, cache_dir=cache, endpoint=hub.url, token=False, **options
    )


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def layout(folder):
    return {
        str(p.relative_to(folder)): p.readlink() if p.is_symlink() else p.read_bytes()
        for p in folder.rglob("*")
        if not p.is_dir()
    }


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


def test_a_folder_is_used_as_it_is(client, hub):
    (client.home / "org/model").mkdir(parents=True)
    assert client.locate("org/model") == Path("org/model")
    assert client.locate("~/org/model") == client.home / "org/model"
    assert hub.requests == []


@pytest.mark.parametrize("path", ["./model", "/no/model", "~/model", "a/b/c", "model/", "../m"])
def test_a_mistyped_path_is_said_to_be_missing(client, hub, path):
    assert "No such file or directory" in client.error(path)
    assert hub.requests == []


def test_a_file_or_a_url_is_refused_with_advice(client, hub):
    (client.home / WEIGHTS).touch()
    assert "takes the folder" in client.error(WEIGHTS)
    assert "ORG/NAME" in client.error(hub.url + "/org/model")


def test_the_cache_is_laid_out_as_huggingface_hub_lays_it_out(client, hub, oracle_download):
    assert contents(client.locate()) == NEEDED

    theirs = client.home / "oracle"
    for name in [*NEEDED, "tokenizer_config.json", "special_tokens_map.json", "chat_template.json"]:
        with contextlib.suppress(errors.EntryNotFoundError):
            oracle_download(name, theirs)
    assert layout(client.repo) == layout(theirs / client.repo.name)
    assert layout(client.cache / ".locks").keys() == layout(theirs / ".locks").keys()

    assert huggingface_hub.scan_cache_dir(client.cache).warnings == []
    assert Path(oracle_download(WEIGHTS, client.cache, local_files_only=True)).read_bytes() == DATA


def test_what_huggingface_hub_downloaded_is_not_downloaded_again(client, hub, oracle_download):
    for name in ["config.json", "tokenizer.json", WEIGHTS]:
        snapshot = Path(oracle_download(name, client.cache)).parent
    hub.requests.clear()
    assert client.locate(HF_HUB_OFFLINE=1) == snapshot
    assert hub.requests == []
    assert contents(client.locate()) == NEEDED
    assert hub.downloads(WEIGHTS) == []


def test_the_cache_goes_where_the_variables_say(client):
    env = {}
    for name, below in [
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HF_HOME", "hub"),
        ("HF_HUB_CACHE", ""),
    ]:
        env[name] = f"~/{name}"
        assert client.locate(**env).parents[2] == client.home / name / below


def test_only_indexed_shards_are_fetched(client, hub):
    shards = {f"part {i}.safetensors": DATA[i:] for i in range(6)}
    shards |= {"sub/twin.safetensors": DATA}
    wanted = SMALL | shards | {INDEX: weight_index(*shards, *shards)}
    hub.commit(wanted | UNWANTED)
    assert contents(client.locate()) == wanted
    assert contents(client.locate(HF_HUB_OFFLINE=1)) == wanted


def test_every_file_comes_from_one_commit_though_the_branch_moves(client, hub):
    first = hub.refs["main"]
    hub.commit(dict.fromkeys(NEEDED, b"newer"), ref="next")
    hub.tamper = lambda request, reply: hub.refs.update(main=hub.refs["next"])
    snapshot = client.locate()
    assert (snapshot.name, contents(snapshot)) == (first, NEEDED)


def test_a_revision_may_be_a_ref_or_a_commit(client, hub):
    commit = hub.commit(NEEDED | {WEIGHTS: b"other"}, ref="refs/pr/1")
    assert client.locate(revision="refs/pr/1").name == commit
    assert (client.repo / "refs/refs/pr/1").read_text() == commit
    hub.requests.clear()
    assert client.locate(revision=commit).name == commit
    assert hub.requests == []


def test_a_cached_model_costs_one_look_up_and_follows_its_branch(client, hub):
    client.locate()
    hub.requests.clear()
    client.locate()
    assert {(r.method, Path(r.path).name) for r in hub.requests} == {("HEAD", "config.json")}
    commit = hub.commit(NEEDED | {"config.json": b"[]"})
    assert client.locate().name == commit
    assert hub.downloads(WEIGHTS) == []


def test_a_cached_model_starts_when_the_hub_hangs_fails_or_is_gone(client, hub):
    snapshot = client.locate()
    hub.commit(SMALL)
    assert client.locate() == snapshot
    hub.tamper = lambda request, reply: hub.closing.wait()
    assert client.locate(HF_HUB_ETAG_TIMEOUT=1_500_000_000) == snapshot
    hub.close()
    assert client.locate() == snapshot
    assert "Using the cached copy" in client.log


def test_an_uncached_model_needs_the_hub(client, hub):
    assert "HF_HUB_OFFLINE" in client.error(HF_HUB_OFFLINE="True")
    assert hub.requests == []
    hub.close()
    assert "check the network" in client.error()


def test_a_missing_model_revision_or_file_is_named(client, hub):
    assert "no such model" in client.error("org/typo")
    assert "no branch, tag or commit 'v9'" in client.error(revision="v9")
    for name, message in [
        ("config.json", "no config.json"),
        ("tokenizer.json", "no tokenizer.json"),
        (WEIGHTS, "only safetensors"),
    ]:
        hub.commit({key: data for key, data in NEEDED.items() if key != name} | UNWANTED)
        assert message in client.error()
    assert hub.downloads("") == []


def test_a_model_that_cannot_be_served_is_refused_before_its_weights(client, hub):
    hub.commit(NEEDED | {"config.json": b""})
    assert "empty config" in client.error()
    assert hub.downloads(WEIGHTS) == []


def test_a_closed_model_says_how_to_get_in(client, hub):
    hub.token = "hf_secret"
    assert "if it is private, set HF_TOKEN" in client.error()
    assert "check that your token is valid" in client.error(HF_TOKEN="hf_wrong")
    hub.gated = True
    assert f"accept its terms at {hub.url}/org/model" in client.error()


def test_the_token_goes_to_the_hub_and_nowhere_else(client, hub):
    hub.token = "hf_secret"
    assert contents(client.locate("old/name", HF_TOKEN="hf_secret")) == NEEDED
    sent = {(r.to_storage, r.headers.get("authorization")) for r in hub.requests}
    assert sent == {(False, "Bearer hf_secret"), (True, None)}
    assert "secret" not in client.log


def test_the_token_file_is_read_however_it_was_saved(client, hub):
    hub.token = "hf_secret"
    (client.home / "token").write_bytes(b"\xef\xbb\xbfhf_secret\r\n")
    assert contents(client.locate(HF_HOME=client.home)) == NEEDED
    assert "one word" in client.error(HF_TOKEN="hf_secret\r\nX-Other: 1")
    assert "secret" not in client.log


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


@pytest.mark.parametrize(
    "index",
    [
        weight_index("../../../../../out.safetensors"),
        weight_index("/out.safetensors"),
        weight_index("run.py"),
        weight_index(7),
        weight_index(),
        b"[" * 100_000,
    ],
    ids=["parent", "absolute", "other-type", "number", "empty", "deep"],
)
def test_an_index_may_name_only_weights_inside_the_model(client, hub, index):
    hub.commit(SMALL | {INDEX: index})
    assert INDEX in client.error()
    assert not any("out" in r.path or "run.py" in r.path for r in hub.requests)


@pytest.mark.parametrize("header", ["X-Repo-Commit", "X-Linked-Etag"])
def test_a_commit_or_etag_that_is_no_hash_is_refused(client, hub, header):
    hub.tamper = lambda request, reply: reply.headers.update({header: "../../../out"})
    assert "no valid commit, hash and size" in client.error()
    assert list(client.home.iterdir()) == []


@pytest.mark.parametrize("revision", ["../../out", "/out", "a//b", "a\nb"])
def test_a_revision_that_is_a_path_is_refused(client, hub, revision):
    assert "--revision must be" in client.error(revision=revision)
    assert hub.requests == []


def test_redirects_must_end_and_stay_on_http(client, hub):
    hub.tamper = lambda request, reply: vars(reply).update(status=302, headers={"Location": "/x"})
    assert "more than 10 times" in client.error()
    elsewhere = {"Location": f"file://{client.home}/x"}
    hub.tamper = lambda request, reply: vars(reply).update(status=302, headers=elsewhere)
    assert "not https" in client.error()


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
def test_requests_go_through_the_proxy(client, hub, variable):
    with contextlib.closing(MockHub()) as proxy:
        proxy.commits, proxy.refs = hub.commits, hub.refs
        assert contents(client.locate(**{variable: proxy.url})) == NEEDED
        assert hub.requests == []
        proxy.requests.clear()
        client.locate(**{variable: proxy.url, "NO_PROXY": "127.0.0.1"})
        assert proxy.requests == []


def test_a_private_authority_is_trusted_only_when_named(client, hub):
    authorities = client.home / "authorities"
    authorities.mkdir()
    certificate, key = authorities / "hub.pem", client.home / "key.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=hub -addext"
    names = "subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), names, "-keyout", key, "-out", certificate], check=True)
    subprocess.run(["openssl", "rehash", authorities], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)

    with contextlib.closing(MockHub(tls)) as secure:
        secure.commit(NEEDED)
        client.env["HF_ENDPOINT"] = secure.url
        assert "SSL_CERT_FILE" in client.error()
        trust = dict.fromkeys(
            ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"], certificate
        )
        for name, value in (trust | {"SSL_CERT_DIR": authorities}).items():
            assert contents(client.locate(**{name: value})) == NEEDED
            shutil.rmtree(client.cache)
        secure.storage_url = hub.storage_url
        assert "not https" in client.error(SSL_CERT_FILE=certificate)
        assert hub.requests == []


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
