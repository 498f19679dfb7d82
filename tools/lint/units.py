"""Joins the sources of a CMake target into one translation unit for clang-tidy.

Nearly all of clang-tidy's time goes into library headers, once for each translation unit.
"""

import json
import re
import shlex
from collections import Counter, defaultdict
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
    """What the host compiler builds, which takes in .cu files built as C++.

    A file that several targets build is given to the largest, which makes for fewer units.
    """
    sources = []
    for entry in json.loads(database.read_text()):
        command = entry["command"]
        target = re.search(r"CMakeFiles/([^/]+)\.dir/", command)
        by_nvcc = "-forward-unknown-to-host-compiler" in command
        if target and not by_nvcc:
            flags = _parsing_flags(command)
            sources += [Source(path, target[1], flags) for path in _members(Path(entry["file"]))]
    sizes = Counter(source.target for source in sources)
    sources.sort(key=lambda source: sizes[source.target])
    return list({s.path: s for s in sources if s.path.is_relative_to(root)}.values())


def join(sources: list[Source]) -> list[Unit]:
    groups: dict[str, list[Source]] = defaultdict(list)
    for source in sources:
        # Highway includes such a file again for each instruction set, so it must stand alone.
        alone = "HWY_TARGET_INCLUDE" in source.path.read_text()
        groups[f"{source.target}.{source.path.stem}" if alone else source.target].append(source)
    return [Unit(name, tuple(members)) for name, members in groups.items()]
