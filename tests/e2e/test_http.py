"""Connections: their framing, clients that misbehave or leave, and the server's own end."""

import contextlib
import http.client
import itertools
import json
import os
import random
import re
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pytest

from tests.e2e.support.client import Client, Response
from tests.e2e.support.scripted import CONTEXT_LENGTH
from tests.e2e.support.server import Server, ServerExited, build_dir, patience

HEALTH = b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n"
POST = b"POST /v1/completions HTTP/1.1\r\nHost: x\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"
ENDLESS = {"prompt": "p", "max_tokens": CONTEXT_LENGTH}


def post(**fields: Any) -> bytes:
    body = json.dumps(fields).encode()
    return POST + b"Content-Length: %d\r\n\r\n" % len(body) + body


def connect(server: Client, request: bytes = b"") -> socket.socket:
    connection = socket.create_connection((server.host, server.port), timeout=patience(60))
    connection.sendall(request)
    return connection


def read_response(connection: socket.socket) -> Response:
    with http.client.HTTPResponse(connection) as answer:
        answer.begin()
        return Response(answer.status, answer.headers, answer.read())


def read_to_end(connection: socket.socket) -> bytes:
    with connection.makefile("rb") as stream:
        return stream.read()


def wait_for(server: Server, holds: Callable[[Any], bool]) -> Any:
    deadline = time.monotonic() + patience(120)
    while not holds(status := server.get("/v1/cache/status")):
        assert time.monotonic() < deadline, status
        time.sleep(0.01)
    return status


def is_idle(status: Any) -> bool:
    return bool(status["running"] == status["waiting"] == status["groups"][0]["used_pages"] == 0)


MALFORMED = {
    "no protocol": (b"GET /health\r\n\r\n", 400),
    "HTTP/2": (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400),
    "TLS": (b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03" + bytes(range(256)), 400),
    "bare line feeds": (b"GET /health HTTP/1.1\nHost: x\n\n", 400),
    "no colon": (b"GET /health HTTP/1.1\r\nHost\r\n\r\n", 400),
    "negative length": (POST + b"Content-Length: -1\r\n\r\n", 400),
    "overflowing length": (POST + b"Content-Length: " + b"9" * 30 + b"\r\n\r\n", 400),
    "two lengths": (POST + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\n{}", 400),
    "length, chunks": (POST + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n", 400),
    "chunks, length": (POST + b"Transfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n", 400),
    "unknown framing": (POST + b"Transfer-Encoding: gzip\r\n\r\n" + HEALTH, 400),
    "compressed": (POST + b"Content-Encoding: gzip\r\nContent-Length: 2\r\n\r\n\x1f\x8b", 415),
    "bad chunk size": (CHUNKED + b"zz\r\n", 400),
    "long body": (POST + b"Content-Length: 16777217\r\n\r\n" + b"x" * 300_000, 413),
    "long chunk": (CHUNKED + b"1000001\r\n", 413),
    "many chunks": (CHUNKED + (b"100000\r\n" + b"x" * 2**20 + b"\r\n") * 17, 413),
    "long target": (b"GET /" + b"x" * 40_000 + b" HTTP/1.1\r\n\r\n", 431),
    "many fields": (POST + b"A: b\r\n" * 10_000 + b"\r\n", 431),
    "long chunk header": (CHUNKED + b"1;" + b"x" * 200_000, 431),
    "long trailer": (CHUNKED + b"0\r\n" + b"A: b\r\n" * 30_000, 431),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_malformed_http_gets_one_refusal_and_is_closed(scripted: Server, name: str) -> None:
    request, status = MALFORMED[name]
    with connect(scripted, request) as connection:
        header, body = read_to_end(connection).split(b"\r\n\r\n")
    assert header.startswith(b"HTTP/1.1 %d " % status)
    assert json.loads(body)["error"]["type"] == "invalid_request_error"


def test_mangled_requests_harm_nothing(scripted: Server) -> None:
    rng = random.Random(1)
    samples = [HEALTH, post(prompt=[1, 2], stream=True), CHUNKED + b"2\r\n{}\r\n0\r\nA: b\r\n\r\n"]
    for _ in range(600):
        request = bytearray(rng.choice(samples))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(request))
            scrap = rng.choice([b"", b"\r\n", b" ", b"%", b"9", rng.randbytes(2), request[:at]])
            request[at : at + rng.randint(0, 3)] = scrap
        with connect(scripted, bytes(request)) as connection:
            connection.shutdown(socket.SHUT_WR)
            with contextlib.suppress(ConnectionResetError):
                assert b"HTTP/1.1 5" not in read_to_end(connection)[:10], request
    assert scripted.complete("1")["choices"][0]["text"] == "a END b"
    assert "Dropped a connection" not in scripted.output()


def test_one_connection_serves_requests_in_turn(scripted: Server) -> None:
    with connect(scripted) as connection:
        for request, status in [
            (post(prompt="1", stream=True), 200),
            (post(prompt=5), 400),
            (post(prompt="1") + b"\r\n", 200),
            (CHUNKED + b'7\r\n{"promp\r\n7;x=y\r\nt":"1"}\r\n0\r\n\r\n', 200),
            (b"GET http://x/health/?probe=1 HTTP/1.1\r\n\r\n", 200),
        ]:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for at in range(0, len(request), 3):
                connection.sendall(request[at : at + 3])
            assert read_response(connection).status == status


def test_pipelined_requests_are_answered_in_order(scripted: Server) -> None:
    last = b"HEAD /health HTTP/1.1\r\nConnection: close\r\n\r\n"
    with connect(scripted, post(prompt="1") + post(prompt="2") + HEALTH + last) as connection:
        _, words, emoji, health, head = read_to_end(connection).decode().split("HTTP/1.1 200 OK")
    assert "a END b" in words
    assert "🙂" in emoji
    assert health.endswith('{"status":"ok"}')
    assert head.endswith("\r\n\r\n")


def test_a_client_that_asks_first_is_told_to_continue_or_refused(scripted: Server) -> None:
    asks = POST + b"Expect: 100-continue\r\nContent-Length: 14\r\n"
    with connect(scripted, asks + b"\r\n") as connection:
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(b'{"prompt":"1"}')
        assert read_response(connection).status == 200
    with connect(scripted, asks + b"Origin: http://other.test\r\n\r\n") as connection:
        assert read_to_end(connection).startswith(b"HTTP/1.1 403 ")


def test_null_is_absent_and_unknown_fields_are_ignored(scripted: Server) -> None:
    nulls = dict.fromkeys(["max_tokens", "n", "stop", "stream", "seed", "logprobs", "priority"])
    assert scripted.complete("1", novel={"a": 1}, **nulls)["choices"][0]["text"] == "a END b"


def test_a_clients_text_cannot_forge_a_log_line(scripted: Server) -> None:
    scripted.request("GET", "/x%0Aforged%1B%FF")
    scripted.complete("a private prompt")
    scripted.get("/health")  # Its turn on the socket thread comes after the others' log lines.
    assert "GET /x\\x0aforged\\x1b\\xff 404" in scripted.output()
    assert "private" not in scripted.output()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("stage", ["queued", "prefill", "decode"])
def test_hanging_up_frees_every_choice(
    serve: Any, scripted_folder: Path, stage: str, stream: bool
) -> None:
    flags = ["--max-running-requests", 2, "--max-prefill-length", 1, "--threads", 1]
    server = serve(scripted_folder, *flags, "--speculation", "off")  # So that a token is a step.
    prompt = [ord("p")] * (100_000 if stage == "prefill" else 1)
    request = post(prompt=prompt, max_tokens=CONTEXT_LENGTH, n=2, stream=stream)
    with connect(server, request):
        wait_for(server, lambda status: status["steps"] > 2)
        if stage == "queued":
            with connect(server, request):
                wait_for(server, lambda status: status["waiting"] == 2)
            assert wait_for(server, lambda status: status["waiting"] == 0)["running"] == 2
    assert wait_for(server, is_idle)["steps"] < 100_000


def test_a_reader_that_stops_stalls_no_one_and_is_cut_off(scripted: Server) -> None:
    # Logprobs make the events long, so that the socket's buffers soon fill.
    request = post(prompt="p", n=128, max_tokens=1300, logprobs=5, stream=True)
    before = scripted.get("/v1/cache/status")["computed_tokens"]
    with connect(scripted, request) as slow:
        wait_for(scripted, lambda status: status["computed_tokens"] > before + 30_000)
        assert scripted.complete("1")["choices"][0]["text"] == "a END b"
        assert wait_for(scripted, is_idle)["computed_tokens"] < before + 128 * 1300
        *_, error, done, _ = read_response(slow).body.split(b"\n\n")
    assert json.loads(error[6:])["error"]["code"] == "slow_reader"
    assert done == b"data: [DONE]"


def test_half_sent_requests_hold_up_no_one(scripted: Server) -> None:
    with contextlib.ExitStack() as stack:
        for end in range(300):
            stack.enter_context(connect(scripted, post(prompt="p" * 300)[:end]))
        assert scripted.complete("1")["choices"][0]["text"] == "a END b"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_requests_that_outlast_a_drain_are_told_so(
    serve: Any, scripted_folder: Path, number: int
) -> None:
    server = serve(scripted_folder, "--threads", 1, "--drain-timeout", 0)
    with (
        connect(server) as idle,
        connect(server, post(**ENDLESS)[:-1]) as sending,
        connect(server, post(**ENDLESS)) as plain,
        contextlib.closing(server.stream(**ENDLESS)) as stream,
    ):
        next(stream)
        wait_for(server, lambda status: status["running"] == 2)
        server.process.send_signal(number)
        assert list(stream)[-1]["error"]["message"] == "The server is shutting down."
        assert [read_response(one).status for one in (plain, sending)] == [503, 503]
        assert read_to_end(idle) == b""
        assert server.process.wait(patience(60)) == 0
    assert serve(scripted_folder, "--port", server.port).get("/health") == {"status": "ok"}


@pytest.mark.parametrize("again", [False, True])
def test_a_drain_serves_what_has_begun_unless_a_second_signal_comes(
    scripted_folder: Path, again: bool
) -> None:
    server = Server(scripted_folder, "--threads", 1, "--drain-timeout", 3600)
    asks = POST + b"Expect: 100-continue\r\nContent-Length: 14\r\n\r\n"
    try:
        with connect(server, asks) as begun, connect(server):
            assert b" 100 " in begun.recv(100)
            server.process.terminate()
            while server.request("GET", "/health").status != 503:
                time.sleep(0.01)
            late = server.request("POST", "/v1/messages", {})
            assert (late.status, late.headers["Retry-After"]) == (503, "1")
            assert late.json()["error"]["type"] == "overloaded_error"
            if again:
                server.process.terminate()
            else:
                begun.sendall(b'{"prompt":"1"}')
                assert b"a END b" in read_response(begun).body
            assert server.process.wait(60) == (128 + signal.SIGTERM if again else 0)
    finally:
        server.stop()


def start(folder: Path, *flags: object, launcher: Sequence[str] = ()) -> "subprocess.Popen[str]":
    command = [build_dir() / "oriel", "serve", "--model", folder, "--port", 0, "--device", "cpu"]
    words = map(str, [*launcher, *command, "--threads", 1, *flags])
    return subprocess.Popen(list(words), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def client_of(process: "subprocess.Popen[str]") -> Client:
    assert process.stdout
    ready = next(line for line in process.stdout if line.startswith("Ready at"))
    return Client(ready.split()[-1], timeout=patience(60))


def overfill_log(client: Client) -> None:
    """Under --log-prompts, 80 lines of 64 KiB."""
    for _ in range(80):
        client.post("/detokenize", {"tokens": [], "padding": "x" * 70_000})


def test_a_signal_during_loading_ends_the_process(tmp_path: Path) -> None:
    # The server takes its port and then asks the hub, which here never answers.
    with socket.create_server(("127.0.0.1", 0)) as hub, pytest.MonkeyPatch.context() as patch:
        hub.settimeout(120)
        patch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.getsockname()[1]}")
        patch.setenv("HF_HOME", str(tmp_path))
        for name in list(os.environ):
            if name.lower().endswith(("_proxy", "_offline", "_token")):
                patch.delenv(name)
        with start(Path("org/model")) as process, hub.accept()[0]:
            process.terminate()
            assert process.wait(60) == 0


def test_a_log_that_nobody_reads_stalls_nothing(scripted_folder: Path) -> None:
    with start(scripted_folder, "--log-prompts") as process:
        assert process.stderr
        try:
            overfill_log(client_of(process))
        finally:
            process.terminate()
        assert process.wait(60) == 0
        assert len(process.stderr.read()) < 80 * 60_000


def test_lines_that_were_dropped_are_counted(scripted_folder: Path) -> None:
    with start(scripted_folder, "--log-prompts") as process:
        assert process.stderr
        try:
            client = client_of(process)
            overfill_log(client)
            client.get("/v1/models")  # Its line is short enough to fit.
            log = "".join(
                itertools.takewhile(lambda line: " /v1/models " not in line, process.stderr)
            )
        finally:
            process.terminate()
    dropped = sum(map(int, re.findall(r"Dropped (\d+) lines", log)))
    assert dropped > 0
    assert dropped + log.count(" /detokenize ") == 80


def test_a_low_limit_on_open_files_lowers_the_limit_on_connections(scripted_folder: Path) -> None:
    with (
        start(scripted_folder, launcher=["prlimit", "--nofile=128:128"]) as process,
        contextlib.ExitStack() as held,
    ):
        assert process.stderr
        try:
            client = client_of(process)
            for _ in range(72):  # One address has four fifths.
                connection = held.enter_context(connect(client, POST + b"Expect: 100-continue\r\n"))
                connection.sendall(b"Content-Length: 9\r\n\r\n")
                assert b" 100 " in connection.recv(100)
            assert client.get("/health") == {"status": "ok"}
            assert b"limit of 90 connections" in client.request("GET", "/v1/models").body
        finally:
            held.close()
            process.terminate()
        assert "room for only 90 connections" in process.stderr.read()


def test_a_busy_port_ends_with_one_line(scripted: Server, scripted_folder: Path) -> None:
    with pytest.raises(ServerExited) as exited:
        Server(scripted_folder, "--port", scripted.port)
    assert exited.value.status == 1
    [line] = exited.value.output.splitlines()
    assert f"127.0.0.1:{scripted.port}: Address already in use; choose another --port" in line
