"""Measures Oriel on the CPU, in turn with any peers, beside this machine's limits.

It exits with status 1 if a goal is missed. See docs/reference/bench.md.
"""

import argparse
import contextlib
import random
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from tests.e2e.support.server import REPOSITORY, Server

from . import report
from .comparison import FAULTS, Comparison
from .contenders import Contender, Oriel, RunningServer, Transformers
from .llama_cpp import GgufFiles, LlamaCpp
from .loads import DEFAULT_MODEL, Model
from .machine import Machine
from .model_cost import cached_folder, read_model_cost
from .pinned_tombstone import run_pinned_tombstone
from .random_checkpoints import write_checkpoint
from .rows import ROWS, Field, Row, goals_for, start_up_lines


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not at least 1")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add("--model", default=DEFAULT_MODEL, help="a folder or hub id (%(default)s)")
    add("--threads", type=positive, help="(as the server's default)")
    add("--only", nargs="+", choices=ROWS, default=list(ROWS), metavar="ROW", help=", ".join(ROWS))
    add("--rounds", type=positive, help="(2 to 4, by the row's length)")
    add("--minutes", type=positive, help="after each row's first round, skip those that overrun")
    add("--quick", action="store_true", help="one small round, to try the set-up: no verdicts")
    add("--prepare", action="store_true", help="only make the files and try llama.cpp's settings")
    add("--out", type=Path, metavar="NAME", help="write NAME.md and NAME.json as the run goes")
    add(
        "--files",
        type=Path,
        default=REPOSITORY / ".cache" / "bench",
        metavar="FOLDER",
        help="where random checkpoints and NAME-TYPE.gguf files are kept (.cache/bench)",
    )

    add = parser.add_argument_group("peers").add_argument
    add("--llama-cpp", type=Path, metavar="FOLDER", help="holds llama-server and llama-quantize")
    add(
        "--fork",
        action="append",
        default=[],
        metavar="NAME=FOLDER",
        help="holds the llama-server of a fork, such as ik_llama.cpp; may be repeated",
    )
    add("--llama-converter", type=Path, metavar="FILE", help="its convert_hf_to_gguf.py")
    add("--llama-type", choices=("bf16", "f16"), help="(the faster in trials)")
    add("--llama-flags", type=shlex.split, default=[], metavar="'FLAGS'", help="added to ours")
    add("--transformers", action="store_true")
    add(
        "--python",
        type=Path,
        default=REPOSITORY / ".venv" / "bin" / "python",
        help="runs transformers and the converter (.venv's)",
    )
    add(
        "--url",
        action="append",
        default=[],
        metavar="[NAME=]URL",
        help="a running server with the same model; may be repeated. No goal is judged by it",
    )

    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--write-gpt-oss",
        type=Path,
        metavar="NEW_FOLDER",
        help="only write a random checkpoint in gpt-oss-20b's shapes (13.8 GB)",
    )
    add(
        "--pinned-tombstone",
        action="store_true",
        help="only run a small form of this cache scenario, for a model with a window of 128",
    )
    return parser.parse_args()


def find_model(name: str) -> Model:
    if Path(name).is_dir():
        return Model(Path(name).resolve().name, Path(name))
    print(f"Fetching {name} unless it is cached", file=sys.stderr)
    Server(name, timeout=3600).stop()
    return Model(name.rpartition("/")[2], cached_folder(name))


def find_peers(
    options: argparse.Namespace, model: Model, threads: int, stack: contextlib.ExitStack
) -> list[Contender]:
    peers: list[Contender] = []
    builds = {"llama.cpp": options.llama_cpp} if options.llama_cpp else {}
    builds |= {name: Path(folder) for name, folder in (fork.split("=", 1) for fork in options.fork)}
    for name, programs in builds.items():
        quantizer = options.llama_cpp or programs
        files = GgufFiles(options.files, quantizer, options.llama_converter, options.python, name)
        peers.append(
            LlamaCpp(name, programs, files, threads, options.llama_type, options.llama_flags)
        )
    if options.transformers:
        transformers = Transformers(options.python, model, threads)
        stack.callback(transformers.stop)
        peers.append(transformers)
    for given in options.url:
        name, _, url = given.partition("=")
        if name in (Oriel.name, *(peer.name for peer in peers)):
            raise ValueError(f"two contenders are named {name}; use --url NAME=URL")
        peers.append(RunningServer(name, url or name, model))
    return peers


def run_rounds(
    rows: dict[str, Row], rounds: dict[str, int], deadline: float, save: Callable[[], None]
) -> None:
    """Each row's rounds are spread over the run, and so over the machine's slow spells."""
    jobs = [(name, number) for name in rows for number in range(rounds[name])]
    jobs.sort(key=lambda job: job[1] / rounds[job[0]])
    longest: dict[str, float] = {}
    for name, number in jobs:
        start = time.monotonic()
        label = f"{name}, round {number + 1} of {rounds[name]}"
        if name in longest and start + longest[name] > deadline:
            print(f"{label}: skipped for lack of time", file=sys.stderr)
            continue
        print(f"{label}: ", end="", file=sys.stderr, flush=True)
        # A new seed, since a server that was already running may have an earlier run cached.
        rows[name].run(random.getrandbits(32))
        seconds = time.monotonic() - start
        longest[name] = max(longest.get(name, 0), seconds)
        figures = "; ".join(line.figure or line.verdict for line in rows[name].lines())
        print(f"{seconds:.0f} s. So far: {figures}", file=sys.stderr)
        save()


def measure(options: argparse.Namespace, model: Model, stack: contextlib.ExitStack) -> bool:
    deadline = time.monotonic() + 60 * (options.minutes or float("inf"))
    options.files.mkdir(parents=True, exist_ok=True)
    machine = Machine(options.threads)
    oriel = Oriel(machine.threads, *goals_for(model).flags)
    peers = find_peers(options, model, machine.threads, stack)
    field = Field(model, options.files, machine, oriel, peers, options.quick)
    rows = {name: make(field) for name, (_, make) in ROWS.items() if name in options.only}
    for peer in peers:
        trials = {
            name: row.trial
            for name, row in rows.items()
            if isinstance(row, Comparison) and peer in row.contenders
        }
        if isinstance(peer, LlamaCpp) and trials:
            peer.prepare(trials, search=not options.quick)

    def results() -> tuple[dict[str, str], list[report.Line]]:
        setup = {"Model": model.name, **machine.describe()}
        for contender in (oriel, *peers):
            setup |= {f"{contender.name}, {key}": text for key, text in contender.settings.items()}
        lines = [line for row in rows.values() for line in row.lines()]
        lines += start_up_lines(model, list(rows.values()))
        if options.quick:
            setup["Sizes"] = "--quick: far smaller than the rows' names say"
            lines = report.without_verdicts(lines)
        return setup, lines

    def save() -> None:
        if options.out:
            report.write(options.out, *results())

    save()  # So that a wrong path costs no run.
    rounds = {name: options.rounds or (1 if options.quick else ROWS[name][0]) for name in rows}
    if options.prepare:
        rounds = dict.fromkeys(rows, 0)
    try:
        run_rounds(rows, rounds, deadline, save)
    finally:
        print(report.as_text(*results()))
    return report.passed(results()[1])


def pinned_tombstone(options: argparse.Namespace, model: Model) -> bool:
    goals = goals_for(model)
    flags = (*goals.flags, *(("--threads", options.threads) if options.threads else ()))
    extra = run_pinned_tombstone(model.folder, read_model_cost(model.folder), flags)
    print(f"The scenario passed. Peak resident: weights + cache + {extra / 1e6:.0f} MB")
    return extra <= goals.extra_bytes


def main() -> int:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers end with us.
    try:
        if options.write_gpt_oss:
            write_checkpoint(options.write_gpt_oss)
            return 0
        model = find_model(options.model)
        if options.pinned_tombstone:
            return 0 if pinned_tombstone(options, model) else 1
        with contextlib.ExitStack() as stack:
            return 0 if measure(options, model, stack) else 1
    except (*FAULTS, subprocess.CalledProcessError) as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
