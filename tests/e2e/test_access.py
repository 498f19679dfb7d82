"""Keys, what each key can see, pages of other origins, and the log."""

import json
import re
import signal
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from tests.e2e.support.client import Client
from tests.e2e.support.dialects import ROUTES, body_for
from tests.e2e.support.server import Server, wait_until
from tools.soak.model import tiny_server

ALICE, BOB, ADMIN = "secret-alice", "secret-bob", "secret-admin"
APP = "https://app.test"
ASK = {"prompt": "p", "max_tokens": 1}


@pytest.fixture(scope="module")
def keyed(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    folder = tmp_path_factory.mktemp("keyed")
    (folder / "keys").write_bytes(f"# Ours\r\n\r\n {BOB} # Bob's\r\n".encode("utf-8-sig"))
    flags = ["--api-key", ALICE, "--api-key-file", folder / "keys", "--admin-key", ADMIN]
    flags += ["--allowed-origins", "HTTPS://App.test:443/", "--log-format", "json"]
    with tiny_server(folder, *flags, "--kv-cache-size", "64MiB") as server:
        yield server


def cached(client: Client, prompt: str, **fields: Any) -> int:
    usage = client.complete(prompt, max_tokens=1, **fields)["usage"]
    return int(usage["prompt_tokens_details"]["cached_tokens"])


def status(server: Client, path: str, body: Any = None, **headers: str) -> int:
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return server.request("GET" if body is None else "POST", path, body, named).status


@pytest.mark.parametrize("route", ["/v1/completions", *ROUTES])
def test_a_key_is_taken_in_either_header_and_nothing_else_is(keyed: Server, route: str) -> None:
    body = body_for(route, "p", priority=-3)
    assert status(keyed, route, body, Authorization=f"Bearer {ALICE}") == 200
    assert status(keyed, route, body, authorization=f"bearer  {BOB}") == 200
    assert status(keyed, route, body, x_api_key=BOB, Authorization="Bearer none") == 200
    assert status(keyed, route, body_for(route, "p", priority="high"), x_api_key=BOB) == 400
    for client in [keyed, *map(keyed.with_key, [ALICE[:-1], ALICE + "x", ALICE.upper()])]:
        answer = client.request("POST", route, body)
        assert (answer.status, answer.headers["WWW-Authenticate"]) == (401, "Bearer")
        assert b"secret" not in answer.body.lower()
        error = answer.json()["error"]
        assert error.get("code") == "invalid_api_key" or error["type"] == "authentication_error"


def test_only_health_is_open_and_only_the_admin_flushes(keyed: Server) -> None:
    assert status(keyed, "/health") == 200
    for path in ["/v1/models", "/v1/cache/status", "/nothing", "/health/../v1/models"]:
        assert status(keyed, path) == 401
    for path, body in [("/flush_cache", {}), ("/v1/cache/resize", {"size": "64MiB"})]:
        answers = [status(keyed, path, body, x_api_key=key) for key in ["", ALICE, ADMIN]]
        assert answers == [401, 403, 200]


def test_an_admin_key_that_is_also_an_api_key_is_one_key(serve: Any, scripted_folder: Path) -> None:
    server = serve(scripted_folder, "--api-key", ALICE, BOB, "--admin-key", BOB, "--threads", 1)
    assert [status(server, "/flush_cache", {}, x_api_key=key) for key in (ALICE, BOB)] == [403, 200]
    assert status(server, "/v1/completions", ASK, x_api_key=BOB) == 200
    server.get("/health")  # Its turn on the socket thread comes after the others' log lines.
    assert re.findall(r" key=(\w+)", server.output()) == ["1", "2", "2"]


def test_an_open_route_takes_no_large_body(keyed: Server) -> None:
    with socket.create_connection(("127.0.0.1", keyed.port)) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nHost: a\r\nContent-Length: 9000000\r\n\r\n")
        assert connection.recv(4096).startswith(b"HTTP/1.1 400")


def test_a_key_has_its_own_cache_and_a_salt_lies_inside_it(keyed: Server) -> None:
    alice, bob, prompt = keyed.with_key(ALICE), keyed.with_key(BOB), "q" * 50
    for client, fields in [(alice, {}), (bob, {}), (alice, {"cache_salt": "s"})]:
        assert cached(client, prompt, **fields) == 0
        assert cached(client, prompt, **fields) > 0
    report = bob.complete(prompt, cache_salt="s", cache_report=True)
    assert '"matched_tokens": 0' in json.dumps(report)


def test_a_key_has_its_own_stored_responses(keyed: Server) -> None:
    alice, bob = keyed.with_key(ALICE), keyed.with_key(BOB)
    stored = alice.post("/v1/responses", body_for("/v1/responses", "p"))
    uses = [
        ("GET", f"/v1/responses/{stored['id']}", None),
        ("POST", "/v1/responses/input_tokens", {"previous_response_id": stored["id"]}),
        (
            "POST",
            "/v1/responses/input_tokens",
            {"input": [{"id": stored["output"][0]["id"], "type": "item_reference"}]},
        ),
        ("DELETE", f"/v1/responses/{stored['id']}", None),
    ]
    assert all(b"not found" in bob.request(*use).body for use in uses)
    assert [alice.request(*use).status for use in uses] == [200] * 4


def test_pages_on_disk_follow_their_key_and_do_not_hold_it(
    scripted_folder: Path, tmp_path: Path
) -> None:
    flags, prompt = ["--cache-dir", tmp_path, "--threads", 1], "r" * 2000
    with Server(scripted_folder, *flags, env={"ORIEL_API_KEY": f"{ALICE},{BOB}"}) as server:
        assert cached(server.with_key(ALICE), prompt) == 0
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert not any(ALICE.encode() in file.read_bytes() for file in files)
    with Server(scripted_folder, *flags, "--api-key", BOB, "--api-key", ALICE) as server:
        assert cached(server.with_key(BOB), prompt) == 0
        assert cached(server.with_key(ALICE), prompt) > 1900


def test_keys_can_share_a_cache_and_prompts_can_be_logged(
    serve: Any, scripted_folder: Path
) -> None:
    flags = ["--api-key", ALICE, BOB, "--share-cache", "--log-prompts", "--threads", 1]
    server = serve(scripted_folder, *flags)
    assert [cached(server.with_key(key), "s\n" * 50) > 0 for key in (ALICE, BOB)] == [False, True]
    assert status(server, "/v1/cache/resize", {"size": "64MiB"}, x_api_key=BOB) == 403
    assert r"s\\ns\\n" in server.output()
    assert "secret" not in server.output()


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_a_logged_prompt_cannot_drive_a_terminal(tmp_path: Path, log_format: str) -> None:
    with tiny_server(tmp_path, "--log-prompts", "--log-format", log_format) as server:
        server.request("POST", "/tokenize", "a\x9b\u202e\x7fé".encode() + b"\xffz")
    (line,) = (line for line in server.output().splitlines() if "/tokenize" in line)
    assert line.isprintable()
    if log_format == "json":
        assert json.loads(line)["body"] == "a\x9b\u202e\\x7fé\\xffz"
    else:
        assert line.endswith(r'body="a\u009b\u202e\x7fé\xffz"')


def test_sighup_reloads_the_key_file(tmp_path: Path) -> None:
    keys, prompt = tmp_path / "keys", "q" * 50

    def reload(text: str, said: str) -> list[int]:
        keys.write_text(text)
        before = server.output().count(said)
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: server.output().count(said) > before)
        return [status(server, "/v1/models", x_api_key=key) for key in ("flag", ALICE, BOB, "new")]

    keys.write_text(f"{ALICE}\n{BOB}\n")
    with tiny_server(tmp_path, "--api-key", "flag", "--api-key-file", keys) as server:
        alice, bob, new = map(server.with_key, [ALICE, BOB, "new"])
        assert cached(alice, prompt) == cached(bob, prompt) == 0
        stored = {
            c: c.post("/v1/responses", body_for("/v1/responses", "p"))["id"] for c in (alice, bob)
        }
        assert reload("new\nnot a key\n", f"old keys: {keys}:2:") == [200, 200, 200, 401]
        assert reload("# None\n", "holds no key") == [200, 200, 200, 401]
        assert reload(f"new\n{BOB}\n", "Reloaded") == [200, 401, 200, 200]
        assert (cached(bob, prompt) > 0, cached(new, prompt)) == (True, 0)
        assert bob.request("GET", f"/v1/responses/{stored[bob]}").status == 200
        assert new.request("GET", f"/v1/responses/{stored[alice]}").status == 404


def test_sighup_with_no_key_file_changes_nothing(scripted: Server) -> None:
    scripted.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "no --api-key-file to reload" in scripted.output())
    assert status(scripted, "/v1/completions", ASK) == 200


def test_the_json_log_has_a_line_for_each_request_and_no_secret(keyed: Server) -> None:
    bob = keyed.with_key(BOB)
    sent = [
        bob.request("POST", "/v1/completions", {"prompt": "secret p"}, {"X-Request-Id": "t-1"}),
        bob.request("POST", "/v1/completions", b'{"prompt": "secret p', {"X-Request-Id": 'a "b'}),
        bob.request("POST", "/v1/messages", {"messages": "secret p"}),
        keyed.request("GET", '/"%0A%FF?key=secret'),
    ]
    keyed.get("/health")  # Its turn on the socket thread comes after the others' log lines.
    lines = [json.loads(line) for line in keyed.output().splitlines() if line.startswith("{")]
    logged = [
        next(line for line in lines if line.get("id") == answer.headers["X-Request-Id"])
        for answer in sent
    ]
    assert [line["status"] for line in logged] == [200, 400, 400, 401]
    assert logged[0].items() >= {"id": "t-1", "key": "2", "output": 16, "finish": "length"}.items()
    assert 0 <= logged[0]["queue_ms"] <= logged[0]["first_token_ms"] <= logged[0]["total_ms"]
    assert logged[1]["id"].startswith("req_")
    assert sent[2].headers["Request-Id"] == logged[2]["id"]
    assert "secret" not in keyed.output() + str([answer.body for answer in sent[1:]])


def test_only_an_allowed_origin_gets_cors(keyed: Server, scripted: Server) -> None:
    asks = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-api-key"}
    preflight = keyed.request("OPTIONS", "/v1/messages", None, asks | {"Origin": APP})
    assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (
        204,
        "x-api-key",
    )
    for answer in [preflight, keyed.request("POST", "/v1/completions", ASK, {"Origin": APP})]:
        assert answer.headers["Access-Control-Allow-Origin"] == APP
        assert answer.headers["Vary"] == "Origin"
    for server, origin in [(keyed, APP + ".other.test"), (keyed, "null"), (scripted, APP)]:
        answer = server.request("OPTIONS", "/v1/messages", None, asks | {"Origin": origin})
        assert (answer.status, answer.headers["Access-Control-Allow-Origin"]) == (403, None)


BROWSER = "Mozilla/5.0"
VISITS: dict[str, tuple[dict[str, str], int]] = {
    "curl's form type": ({"Content_Type": "application/x-www-form-urlencoded"}, 200),
    "a form elsewhere": ({"Origin": "http://other.test", "Content_Type": "text/plain"}, 403),
    "a sandboxed frame": ({"Origin": "null"}, 403),
    "another port": ({"Origin": "http://localhost:1", "Host": "localhost:2"}, 403),
    "an image elsewhere": ({"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "image"}, 403),
    "the live page": ({"Origin": "http://localhost:2", "Host": "localhost:2"}, 200),
    "the live page by IPv6": ({"Origin": "http://[::1]:2", "Host": "[::1]:2"}, 200),
    "a proxy that rewrites Host": ({"Origin": APP, "Sec_Fetch_Site": "same-origin"}, 200),
    "a TLS proxy that keeps Host": ({"Origin": APP, "Host": "app.test"}, 200),
    "an SDK through a proxy": ({"Host": "app.test"}, 200),
    "a rebound name": ({"Origin": "http://other.test:2", "Host": "other.test:2"}, 403),
    "a rebound name with no Origin": ({"User_Agent": BROWSER, "Host": "other.test"}, 403),
}


@pytest.mark.parametrize("name", VISITS)
def test_no_foreign_page_can_drive_a_server_with_no_key(scripted: Server, name: str) -> None:
    headers, expected = VISITS[name]
    assert status(scripted, "/v1/completions", ASK, **headers) == expected


def test_an_open_server_warns_and_takes_its_listed_names(serve: Any, scripted_folder: Path) -> None:
    flags = ["--host", "0.0.0.0", "--allowed-hosts", "Box.test", "--admin-key", ADMIN]
    server = serve(scripted_folder, *flags, "--threads", 1)
    assert "with no --api-key" in server.output()
    assert status(server, "/v1/models", User_Agent=BROWSER, Host="box.test:2") == 200
    assert status(server, "/v1/models", User_Agent=BROWSER, Host="other.test:2") == 403
    assert [status(server, "/flush_cache", {}, x_api_key=key) for key in ("x", ADMIN)] == [401, 200]
