"""Runs a stage's checks, and keeps its report on disk as they end."""

import json
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.e2e.support.server import Server, build_dir

Figures = dict[str, Any]


class CannotRun(Exception):
    """The machine lacks something without which the whole stage would prove nothing."""


class Skipped(Exception):
    """One check cannot run here."""


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[], Figures | None]  # Raises on a fault.


@dataclass(frozen=True)
class Settings:
    emulated: bool
    model: Path | None
    only: str

    def program(self, name: str) -> Path:
        path = build_dir() / (f"{name}-emulated" if self.emulated else name)
        if not path.is_file():
            raise CannotRun(f"{path} is missing; scripts/test builds it, and a bundle carries it")
        return path

    def launch(self, model: Path, *flags: object) -> Server:
        return Server(model, "--device", "cuda", *flags, binary=self.program("oriel"))


def _outcome(check: Check) -> Figures:
    try:
        return {"status": "passed"} | (check.run() or {})
    except Skipped as reason:
        return {"status": "skipped", "reason": str(reason)}
    except CannotRun:
        raise
    except Exception as error:
        return {"status": "failed", "reason": f"{type(error).__name__}: {error}"}


def run_stage(
    number: int, checks: Callable[[Settings], Iterable[Check]], settings: Settings, out: Path
) -> bool:
    """A stage passes once it has ended with something passed and nothing failed."""
    out.mkdir(parents=True, exist_ok=True)
    file = out / f"stage{number}.json"
    results: list[Figures] = []

    def save(passed: bool) -> None:
        report = {"stage": number, "emulated": settings.emulated, "passed": passed}
        file.write_text(json.dumps(report | {"checks": results}, indent=2) + "\n")

    save(False)
    for check in checks(settings):
        start = time.monotonic()
        outcome = _outcome(check)
        seconds = round(time.monotonic() - start, 1)
        results.append({"check": check.name, "seconds": seconds} | outcome)
        reason = f": {outcome['reason']}" if "reason" in outcome else ""
        print(f"{outcome['status']:8}{check.name} ({seconds} s){reason}", flush=True)
        save(False)
    statuses = {result["status"] for result in results}
    passed = "passed" in statuses and "failed" not in statuses
    save(passed)
    verdict = "passed" if passed else "FAILED" if results else "has no check with such a name"
    where = " on the emulator, not on a GPU" if settings.emulated else ""
    print(f"Stage {number} {verdict}{where}; see {file}", flush=True)
    return passed
