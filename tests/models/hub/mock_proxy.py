"""A proxy that answers CONNECT, between two ends on loopback."""

import contextlib
import select
import socket
import socketserver
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def tunnel_proxy() -> Iterator[tuple[str, list[str]]]:
    """Yields the proxy's address, and a list that gains the head of each request."""
    heads: list[str] = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            head = b"".join(iter(lambda: self.rfile.readline() or b"\r\n", b"\r\n")).decode()
            heads.append(head)
            port = int(head.split()[1].removeprefix("127.0.0.1:"))
            with socket.create_connection(("127.0.0.1", port)) as far, contextlib.suppress(OSError):
                self.wfile.write(b"HTTP/1.1 200 Connected\r\n\r\n")
                other = {far: self.request, self.request: far}
                while True:
                    end = select.select(list(other), [], [])[0][0]
                    if not (data := end.recv(1 << 16)):
                        return
                    other[end].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}", heads
        finally:
            server.shutdown()
