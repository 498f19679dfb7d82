"""A small HTTP client for a running server, on the standard library alone."""

import contextlib
import http.client
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit


@dataclass(frozen=True)
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


class HttpError(Exception):
    """An answer other than 200."""

    def __init__(self, response: Response) -> None:
        super().__init__(f"HTTP {response.status}: {response.body[:500]!r}")
        self.response = response


class Client:
    """Each call has a connection of its own, so any number of threads may share a client."""

    def __init__(self, url: str, timeout: float = 300) -> None:
        parts = urlsplit(url)
        self.url = url
        self.host = parts.hostname or ""
        self.port = parts.port or 80
        self.timeout = timeout
        self.headers = {"Content-Type": "application/json"}
        self.key = "x"  # For the SDKs, which insist on one.

    def with_key(self, key: str) -> "Client":
        client = Client(self.url, self.timeout)
        client.key = key
        client.headers["Authorization"] = f"Bearer {key}"
        return client

    def request(
        self, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> Response:
        """Returns the answer whatever its status. `body` is bytes, or a value to send as JSON."""
        with self._open(method, path, body, headers) as answer:
            return Response(answer.status, answer.headers, answer.read())

    def get(self, path: str) -> Any:
        return _json_of(self.request("GET", path))

    def post(self, path: str, body: Any = None) -> Any:
        return _json_of(self.request("POST", path, body))

    def complete(self, prompt: Any, **fields: Any) -> Any:
        return self.post("/v1/completions", {"model": "test", "prompt": prompt, **fields})

    def fingerprint(self, prompt: Any, **fields: Any) -> list[Any]:
        """Each choice's tokens and logprobs. They round-trip, so equal values are equal bits."""
        usual = {"max_tokens": 8, "temperature": 0, "ignore_eos": True, "logprobs": 3}
        choices = self.complete(prompt, return_token_ids=True, **usual | fields)["choices"]
        return [(choice["token_ids"], choice["logprobs"]) for choice in choices]

    def stream(self, prompt: Any, **fields: Any) -> Iterator[Any]:
        """Yields a streamed completion's chunks. Closing the generator closes the connection."""
        body = {"model": "test", "prompt": prompt, "stream": True, **fields}
        with self._open("POST", "/v1/completions", body) as answer:
            if answer.status != 200:
                raise HttpError(Response(answer.status, answer.headers, answer.read()))
            for line in answer:
                if line.strip() == b"data: [DONE]":
                    return
                if line.startswith(b"data:"):
                    yield json.loads(line[5:])
        raise ConnectionError("the stream ended without [DONE]")

    @contextlib.contextmanager
    def _open(
        self, method: str, path: str, body: Any, headers: Mapping[str, str] | None = None
    ) -> Iterator[http.client.HTTPResponse]:
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        connection = http.client.HTTPConnection(self.host, self.port, timeout=self.timeout)
        with contextlib.closing(connection):
            connection.request(method, path, body, {**self.headers, **(headers or {})})
            with connection.getresponse() as answer:
                yield answer


def cached_tokens(answer: Any) -> int:
    """Of a completion's or a chat's prompt."""
    return int(answer["usage"]["prompt_tokens_details"]["cached_tokens"])


def _json_of(response: Response) -> Any:
    if response.status != 200:
        raise HttpError(response)
    return response.json() if response.body else None
