"""Planted faults prove that joining sources and remembering results lets no finding through."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tools.lint.tidy import CLANG_TIDY

REPOSITORY = Path(__file__).parents[2]
FAULT = "inline int* planted() { return 0; }\n"
FILES = {
    "part/first.cpp": "#include <part/outer.h>\nint first() { return 1; }\n",
    "part/second.cpp": "int second() { return 2; }\n",
    "part/kernel.cu": "int kernel() { return 3; }\n",
    "part/outer.h": '#include "inner.h"\n',
    "part/inner.h": "int first();\n",
}

pytestmark = pytest.mark.skipif(
    not shutil.which(CLANG_TIDY), reason=f"no {CLANG_TIDY}; scripts/lint installs it"
)


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "a c++ project"
    (root / "part").mkdir(parents=True)
    (root / "build").mkdir()
    shutil.copy(REPOSITORY / ".clang-tidy", root)
    for name, text in FILES.items():
        (root / name).write_text(text)
    commands = [
        {"file": str(root / name), "command": f'c++ -I"{root}" -o CMakeFiles/part.dir/{name}.o'}
        for name in FILES
        if not name.endswith(".h")
    ]
    (root / "build/compile_commands.json").write_text(json.dumps(commands))
    return root


def tidy(root, *files):
    return subprocess.run(
        [sys.executable, "-m", "tools.lint.tidy", *(files or FILES)],
        cwd=root,
        env=os.environ | {"PYTHONPATH": str(REPOSITORY)},
        stdout=subprocess.PIPE,
        text=True,
    )


def test_a_target_is_checked_as_one_unit_and_only_once(root):
    assert "part: 3 checked" in tidy(root).stdout
    again = tidy(root)
    assert (again.returncode, again.stdout) == (0, "3 of 3 sources passed before\n")


@pytest.mark.parametrize("name", FILES)
def test_a_fault_is_found_in_any_file_until_it_is_mended(root, name):
    (root / name).write_text(FAULT + FILES[name])
    for run in (tidy(root), tidy(root), tidy(root, name)):
        assert run.returncode == 1
        assert f"{name}:1:32: error: use nullptr" in run.stdout
    (root / name).write_text(FILES[name])
    assert tidy(root).returncode == 0


@pytest.mark.parametrize("name", ["part/second.cpp", "part/inner.h"])
def test_a_pass_is_forgotten_when_a_source_or_its_header_changes(root, name):
    assert tidy(root).returncode == 0
    (root / name).write_text(FAULT)
    assert tidy(root).returncode == 1


def test_a_pass_is_forgotten_when_the_checks_change(root):
    assert tidy(root).returncode == 0
    (root / ".clang-tidy").write_text(
        "{Checks: '-*,modernize-use-trailing-return-type', WarningsAsErrors: '*'}"
    )
    assert tidy(root).returncode == 1


def test_the_sources_inside_one_of_cmakes_own_units_are_checked(root):
    unit = root / "build/CMakeFiles/part.dir/Unity/unity_0_cxx.cxx"
    unit.parent.mkdir(parents=True)
    unit.write_text(f'#include "{root}/part/second.cpp"\n')
    commands = [{"file": str(unit), "command": "c++ -o CMakeFiles/part.dir/unit.o"}]
    (root / "build/compile_commands.json").write_text(json.dumps(commands))
    (root / "part/second.cpp").write_text(FAULT)
    report = tidy(root).stdout
    assert "second.cpp:1:32: error: use nullptr" in report
    assert "part/first.cpp: not checked" in report


def test_sources_whose_names_clash_are_checked_apart(root):
    for name in ["part/first.cpp", "part/second.cpp"]:
        (root / name).write_text(FILES[name] + "static int twin = 0;\n")
    run = tidy(root)
    assert run.returncode == 0
    assert "redefinition of 'twin'" in run.stdout
    (root / "part/second.cpp").write_text("static int twin = 0;\n" + FAULT)
    (root / "part/inner.h").write_text("")
    assert "second.cpp:2:32: error: use nullptr" in tidy(root).stdout
