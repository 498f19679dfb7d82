"""scripts/serve on a pretended machine: what it installs and builds, and which device it reads."""

import pytest


def test_the_first_run_installs_and_builds_and_the_second_only_serves(machine):
    (machine.home / "missing").write_text("libhwy-dev\nccache\nclang-tidy-19\n")
    flags = ["--device", "cpu", "--model", "my model; $HOME *"]
    first = machine.serve(*flags)
    assert "apt-get: ccache libhwy-dev\n" in first.stderr
    assert "install -y --no-install-recommends ccache libhwy-dev\n" in machine.calls
    assert "cmake --build" in machine.calls
    second = machine.serve(*flags)
    assert second.stderr == ""
    assert {call.split()[0] for call in machine.calls.splitlines()} == {"dpkg-query", "ninja"}
    for run in first, second:
        assert run.stdout.splitlines() == [str(machine.home), "serve", *flags]


@pytest.mark.parametrize("program", ["apt-get", "cmake"])
def test_a_failed_step_starts_no_server(machine, program):
    (machine.home / "missing").write_text("ccache\n")
    machine.program(program, "exit 1")
    run = machine.serve("--device=cpu")
    assert (run.returncode, run.stdout) == (1, "")
    assert "could not" in run.stderr


def test_a_card_that_cannot_be_used_stops_the_script_unless_the_cpu_was_asked_for(machine):
    machine.cards("7.5")
    run = machine.serve("--model", "m")
    assert (run.returncode, run.stdout) == (1, "")
    assert "pass --device cpu" in run.stderr
    assert machine.serve("--device", "cpu").returncode == 0
    assert machine.serve("-ngl", "0").returncode == 0
    assert machine.serve(ORIEL_DEVICE="CPU").returncode == 0
    assert machine.serve("--device=auto", ORIEL_DEVICE="cpu").returncode == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_the_device_in_a_configuration_file_counts_unless_it_is_overridden(machine, encoding):
    machine.cards("7.5")
    cpu, other = machine.home / "my cpu.toml", machine.home / "other.toml"
    cpu.write_text("Device = 'CPU'  # for now\r\nport = 1\r\n", encoding)
    other.write_text('# device = "cpu"\ndevice-timeout = "cpu"\n', encoding)
    assert machine.serve("--config", cpu.name).returncode == 0
    assert machine.serve(ORIEL_CONFIG=str(cpu)).returncode == 0
    assert machine.serve(f"--config={other}", ORIEL_CONFIG=str(cpu)).returncode == 1
    assert machine.serve("--config", cpu, ORIEL_DEVICE="cuda").returncode == 1
    assert machine.serve("--config", cpu, "--device=auto").returncode == 1


@pytest.mark.parametrize(
    ("strings", "kept"),
    [("model {}; program {}", True), ("model {}; program {}; CPU arithmetic", False), ("", False)],
)
def test_the_released_program_is_kept_for_its_disk_caches_sake(machine, strings, kept):
    program = machine.clone / "build/oriel"
    machine.write(program, f"# {strings}")
    assert machine.serve("--device", "cpu").returncode == 0
    copies = [file.read_bytes() for file in program.parent.glob("oriel.previous")]
    assert copies == [program.read_bytes()] * kept
