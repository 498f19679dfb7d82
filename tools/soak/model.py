"""A server of a tiny model with a sliding window, and what it holds of the machine."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from tests.e2e.support.scripted import write_scripted_checkpoint
from tests.e2e.support.server import Server


def tiny_server(folder: Path, *flags: object, launcher: Sequence[str] = ()) -> Server:
    """The model never stops by itself, and takes any chat."""
    config = write_scripted_checkpoint(folder) / "config.json"
    window = {"model_type": "mistral", "sliding_window": 64, "num_key_value_heads": 1}
    config.write_text(json.dumps(json.loads(config.read_text()) | window))
    (folder / "chat_template.jinja").write_text("{% for m in messages %}{{m.content}}{% endfor %}")
    return Server(folder, "--threads", 1, *flags, launcher=launcher)


def memory_of(server: Server, field: str) -> int:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) * 1024


def descriptors_of(server: Server) -> int:
    return len(os.listdir(f"/proc/{server.process.pid}/fd"))


def processor_seconds_of(server: Server) -> float:
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def give_way(server: Server) -> None:
    """Lowers the server's priority, so that on a busy machine it is what falls behind. Clients that
    do leave finished streams open, which would look like a leak."""
    for thread in os.listdir(f"/proc/{server.process.pid}/task"):
        os.setpriority(os.PRIO_PROCESS, int(thread), 10)


def is_sanitized(server: Server) -> bool:
    """A sanitizer maps terabytes, and holds freed memory back."""
    return memory_of(server, "VmSize") > 1 << 43
