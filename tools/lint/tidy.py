"""Runs clang-tidy on the given files, a target at a time, and remembers what has passed."""

import argparse
import hashlib
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tools.lint.units import Source, Unit, join, read_sources

CLANG_TIDY = "clang-tidy-19"
INCLUDE = re.compile(r'^\s*#\s*include ["<]([^">]+)', re.MULTILINE)


@dataclass(frozen=True)
class Project:
    root: Path
    work: Path
    tools: str
    """Everything outside our files that a result depends on."""

    def files_of(self, source: Source) -> set[Path]:
        """The source and all of our files that it may include."""
        folders = [Path(flag[2:]) for flag in source.flags if flag.startswith("-I")]
        found, waiting = set(), [source.path]
        while waiting:
            if (path := waiting.pop()) not in found:
                found.add(path)
                for name in INCLUDE.findall(path.read_text()):
                    places = (folder / name for folder in (path.parent, *folders))
                    waiting += [p.resolve() for p in places if p.is_file()]
        return {path for path in found if path.is_relative_to(self.root)}

    def stamp(self, source: Source) -> Path:
        """A file that exists if the source, exactly as it now stands, has passed."""
        digest = hashlib.sha256(repr((self.tools, source.flags)).encode())
        for path in sorted(self.files_of(source)):
            digest.update(repr((str(path), path.read_bytes())).encode())
        return self.work / "passed" / digest.hexdigest()

    def check(self, unit: Unit) -> bool:
        main = unit.sources[0].path
        if len(unit.sources) > 1:
            main = self.work / f"{unit.name}.cpp"
            # The build's order is reversed, to expose a file that leans on another's includes.
            paths = [source.path for source in reversed(unit.sources)]
            main.write_text("".join(f'#include "{path}"  // NOLINT\n' for path in paths))
        stamps = [self.stamp(source) for source in unit.sources]
        start = time.monotonic()
        run = subprocess.run(
            [
                CLANG_TIDY,
                "--quiet",
                f"--config-file={self.root / '.clang-tidy'}",
                f"--header-filter=^{re.escape(str(self.root))}/[^.]",
                main,
                *("--", "-xc++", "-w", *unit.flags()),
            ],
            capture_output=True,
            text=True,
        )
        if "[clang-diagnostic-error]" in run.stdout and len(unit.sources) > 1:
            clash = "\n".join(re.findall(r".*\[clang-diagnostic-error\]", run.stdout)[:3])
            print(f"{unit.name} does not compile as one unit, so it will be slow:\n{clash}")
            results = [self.check(single) for single in unit.apart()]
            return all(results)
        summary = f"{unit.name}: {len(unit.sources)} checked in {time.monotonic() - start:.0f} s"
        if run.returncode:
            print(f"{run.stdout}{run.stderr}{summary}, FAILED", flush=True)
            return False
        print(summary, flush=True)
        for stamp in stamps:
            stamp.touch()
        return True


def open_project(root: Path) -> Project:
    work = root / "build" / "tidy"
    (work / "passed").mkdir(parents=True, exist_ok=True)
    version = subprocess.check_output([CLANG_TIDY, "--version"], text=True)
    settings = [root / ".clang-tidy", *sorted(Path(__file__).parent.glob("*.py"))]
    return Project(root, work, version + "".join(path.read_text() for path in settings))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()

    project = open_project(Path.cwd())
    sources = read_sources(project.root / "build" / "compile_commands.json", project.root)
    wanted = {path.resolve() for path in arguments.files}
    chosen = [source for source in sources if source.path in wanted]
    unseen = wanted.difference(*map(project.files_of, chosen))
    # A header is checked by way of one source that includes it.
    for source in sources:
        if unseen & (files := project.files_of(source)):
            chosen.append(source)
            unseen -= files
    for path in sorted(unseen):
        print(f"{path.relative_to(project.root)}: not checked, as no host build includes it")

    stale = [source for source in chosen if not project.stamp(source).exists()]
    print(f"{len(chosen) - len(stale)} of {len(chosen)} sources passed before", flush=True)
    units = sorted(join(stale), key=lambda unit: -len(unit.sources))
    with ThreadPoolExecutor(arguments.jobs) as pool:
        return 0 if all(list(pool.map(project.check, units))) else 1


if __name__ == "__main__":
    sys.exit(main())
