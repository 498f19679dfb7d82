"""A llama.cpp-like server as a contender: its files, its flags, and a check of its build."""

import contextlib
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tests.e2e.support.client import Client

from .contenders import processor_flags
from .llama_settings import UNTRIED, Settings, SettingsSearch
from .loads import Load, Model, Sample, Trial, offer

QUANTIZED = {"int8": "Q8_0", "int4": "Q4_K_M"}
READY_SECONDS = 600

# From /proc/cpuinfo's names to system_info's. A build without one of the first is refused.
VECTORS = {"avx2": "AVX2", "fma": "FMA", "f16c": "F16C", "avx512f": "AVX512", "asimd": "NEON"}
DOT_PRODUCTS = {
    "avx_vnni": "AVX_VNNI",
    "avx512_vnni": "AVX512_VNNI",
    "avx512_bf16": "AVX512_BF16",
    "amx_int8": "AMX_INT8",
    "asimddp": "DOTPROD",
    "i8mm": "MATMUL_INT8",
}


def unused_extensions(system_info: str, processor: set[str], names: dict[str, str]) -> list[str]:
    used = set(re.findall(r"(\w+) = 1\b", system_info))
    return [name for flag, name in names.items() if flag in processor and name not in used]


def check_build(system_info: str, processor: set[str]) -> str:
    """Raises ValueError for a build that would flatter us. Returns a warning, or nothing."""
    advice = "build it on this machine with -DGGML_NATIVE=ON"
    if unused := unused_extensions(system_info, processor, VECTORS):
        raise ValueError(
            f"this llama.cpp does not use the processor's {', '.join(unused)}; {advice}"
        )
    if unused := unused_extensions(system_info, processor, DOT_PRODUCTS):
        return f"this llama.cpp does not use the processor's {', '.join(unused)}; {advice}"
    return ""


@dataclass(frozen=True)
class GgufFiles:
    """NAME-TYPE.gguf in `folder`. One that is missing is made by llama.cpp's own tools.

    A build that cannot read one may have its own in the subfolder `own`.
    """

    folder: Path
    programs: Path
    converter: Path | None
    python: Path
    own: str = ""

    def get(self, model: Model, kind: str) -> Path:
        file = self.folder / f"{model.name}-{kind}.gguf"
        # Two checkpoints may have one name.
        source = self.folder / f"{model.name}.source"
        if not source.exists():
            source.write_bytes(bytes(model.folder.resolve()))
        if source.read_bytes() != bytes(model.folder.resolve()):
            raise ValueError(f"{file} belongs to another checkpoint; give another --files folder")
        for found in (self.folder / self.own / file.name, file):
            if found.exists():
                return found
        unfinished = file.with_suffix(".part")
        command: list[object]
        if kind != "bf16":
            command = [self.programs / "llama-quantize", self.get(model, "bf16"), unfinished, kind]
        elif self.converter:
            command = [self.python, self.converter, model.folder, "--outtype", kind]
            command += ["--outfile", unfinished]
        else:
            raise ValueError(f"{file} is missing; make it, or give --llama-converter")
        print(f"Making {file}", file=sys.stderr)
        run = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
        if run.returncode != 0:
            raise ValueError(f"{file} could not be made:\n{run.stderr[-2000:]}")
        return unfinished.rename(file)


class LlamaCpp:
    """Or a fork of it. A flag that its --help lacks is left out."""

    def __init__(
        self,
        name: str,
        programs: Path,
        files: GgufFiles,
        threads: int,
        float_type: str | None,
        more_flags: Sequence[str],
    ) -> None:
        self.name, self._programs = name, programs
        shown = subprocess.run(
            [programs / "llama-server", "--help"], capture_output=True, text=True, check=False
        )
        self._known = set(re.findall(r"--[\w-]+", shown.stdout))
        self._files = files
        self._threads = threads
        self._float_type = float_type
        self._more_flags = more_flags
        self._chosen: dict[Trial, Settings] = {}
        self.settings: dict[str, str] = {}

    def takes(self, trial: Trial) -> bool:
        return True

    def prepare(self, trials: dict[str, Trial], search: bool) -> None:
        """Checks the build, makes the files and chooses the settings for each named trial."""
        self._check(next(iter(trials.values())))
        peer = " ".join(
            [self.name, *self.settings.values(), f"{self._threads} threads", *self._more_flags]
        )
        searching = SettingsSearch(
            self._files.folder / "llama-trials.json",
            peer,
            lambda trial, settings: self._measure(trial, settings, seed=1).rate,
            self._knows,
        )
        for name, trial in trials.items():
            fixed = self._fixed(trial)
            chosen, rates = searching.best(trial, fixed) if search else (UNTRIED | fixed, "none")
            self._chosen[trial] = chosen
            file = self._files.get(trial.model, chosen["type"])
            flags = " ".join(self._flags(trial.load, chosen))
            self.settings[name] = f"{file.name} {flags} (trials: {rates})"

    def run(self, trial: Trial, seed: int) -> Sample:
        return self._measure(trial, self._chosen[trial], seed)

    def _knows(self, setting: str) -> bool:
        return {word for word in setting.split() if word.startswith("--")} <= self._known

    def _fixed(self, trial: Trial) -> Settings:
        kind = QUANTIZED[trial.quantization] if trial.quantization else self._float_type
        return {"type": kind} if kind else {}

    def _check(self, trial: Trial) -> None:
        file = self._files.get(trial.model, self._fixed(trial).get("type", "bf16"))
        flags = ["--ctx-size", "256", "--no-warmup", "--verbosity", "4"]
        with serve_llama(self._programs, file, flags) as (_, log):
            text = log.read_text(errors="replace")
        info = re.search(r"system_info(?:: |=).*?\|? ?((?:CPU : |AVX = ).*)", text)
        if not info:
            raise ValueError("llama-server logs no system_info, so its build cannot be checked")
        build = re.search(r"\bbuild:? (\d+ \(.*)", text)
        self.settings = {"build": build[1] if build else "unknown", "system_info": info[1].strip()}
        if warning := check_build(info[1], processor_flags()):
            print(f"Warning: {warning}", file=sys.stderr)
            self.settings["warning"] = warning

    def _measure(self, trial: Trial, settings: Settings, seed: int) -> Sample:
        file = self._files.get(trial.model, settings["type"])
        with serve_llama(self._programs, file, self._flags(trial.load, settings)) as (url, _):
            return offer(url, trial.load, seed)

    def _flags(self, load: Load, settings: Settings) -> list[str]:
        slots = settings["slots"] or f"--parallel {load.streams}"
        context = ((load.context + 64) // 256 + 1) * 256  # With room for the warm-up.
        flags = [
            f"--threads {self._threads} --ctx-size {context * int(slots.split()[1])} {slots}",
            *(settings[name] for name in ("attention", "batch", "cache", "sampler", "layout")),
            # A whole cache lets a window model rewind. Other loads have nothing to save for later.
            "--swa-full" if load.turns else "--cache-ram 0",
        ]
        return [*" ".join(filter(self._knows, flags)).split(), *self._more_flags]


@contextlib.contextmanager
def serve_llama(programs: Path, file: Path, flags: list[str]) -> Iterator[tuple[str, Path]]:
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
    command = [str(programs.resolve() / "llama-server"), "--model", str(file.resolve()), *flags]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    env = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
    # ik_llama.cpp writes a log of its own into its working folder.
    with tempfile.NamedTemporaryFile() as log, tempfile.TemporaryDirectory() as folder:
        process = subprocess.Popen(
            command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        try:
            client = Client(f"http://127.0.0.1:{port}")
            if not _becomes_ready(process, client):
                said = Path(log.name).read_text(errors="replace")[-1000:]
                raise ValueError(f"llama-server did not start:\n{said}")
            yield client.url, Path(log.name)
        finally:
            process.kill()
            process.wait()


def _becomes_ready(process: subprocess.Popen[bytes], client: Client) -> bool:
    deadline = time.monotonic() + READY_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(ConnectionError):
            if client.request("GET", "/health").status == 200:
                return True
        time.sleep(0.05)
    return False
