"""Joins the sources of a CMake target into one translation unit for clang-tidy.

Nearly all of clang-tidy's time goes into library headers, once for each translation unit.
"""

import json
import re
import shlex
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Source:
    path: Path
    target: str
    flags: tuple[str, ...]


@dataclass(frozen=True)
class Unit:
    name: str
    sources: tuple[Source, ...]

    def flags(self) -> list[str]:
        return list(dict.fromkeys(flag for source in self.sources for flag in source.flags))

    def apart(self) -> list["Unit"]:
        return [Unit(f"{self.name}.{s.path.stem}", (s,)) for s in self.sources]


def _parsing_flags(command: str) -> tuple[str, ...]:
    """The flags that decide what the code means, each as one word."""
    words = iter(shlex.split(command)[1:])
    flags = []
    for word in words:
        if word in ("-isystem", "-include"):
            flags.append(word + next(words))
        elif word.startswith(("-D", "-I", "-m", "-std=")) and word != "-DNDEBUG":
            flags.append(word)
    return tuple(flags)


def _members(path: Path) -> list[Path]:
    """The sources behind an entry, which is one of CMake's own units if ORIEL_UNITY is on."""
    if path.parent.name != "Unity":
        return [path]
    return [Path(name).resolve() for name in re.findall(r'#include "(.+)"', path.read_text())]


def read_sources(database: Path, root: Path) -> list[Source]:
    """What the host compiler builds, each file once. That takes in .cu files built as C++."""
    sources: dict[Path, Source] = {}
    for entry in json.loads(database.read_text()):
        command, path = entry["command"], Path(entry["file"])
        target = re.search(r"CMakeFiles/([^/]+)\.dir/", command)
        by_nvcc = Path(shlex.split(command)[0]).name == "nvcc"
        if not target or by_nvcc:
            continue
        for member in _members(path):
            if member.is_relative_to(root):
                sources.setdefault(member, Source(member, target[1], _parsing_flags(command)))
    return list(sources.values())


def join(sources: list[Source]) -> list[Unit]:
    groups: dict[str, list[Source]] = defaultdict(list)
    for source in sources:
        # Highway includes such a file again for each instruction set, so it must stand alone.
        alone = "HWY_TARGET_INCLUDE" in source.path.read_text()
        groups[f"{source.target}.{source.path.stem}" if alone else source.target].append(source)
    return [Unit(name, tuple(members)) for name, members in groups.items()]
