"""`oriel doctor`, on the CPU and on the emulator."""

import re
import socket

import pytest

from tests.e2e.support.doctor import doctor
from tests.e2e.support.emulator import FEW, emulator_variables
from tests.e2e.support.tiny import tiny_checkpoint

SECTIONS = "Oriel Host Device Using Limits Model Chat Steps Memory Cache Check Speed Answer Result"


def on_emulator(model, *flags, **settings):
    flags += ("--max-prefill-length", 20, "--max-seq-len", 32, *FEW)
    return doctor(model, *flags, program="oriel-emulated", env=emulator_variables(settings))


def sections(run):
    return re.findall(r"^(\w+):", run.stdout, re.MULTILINE)


@pytest.mark.parametrize("flags", [(), ("--quantization", "int4")])
def test_a_trained_model_on_the_cpu_gets_the_whole_report(smollm2, flags):
    run = doctor(
        smollm2, "--device", "cpu", "--max-prefill-length", 64, "--max-seq-len", 64, *flags
    )
    assert run.returncode == 0, run.stdout
    assert sections(run) == SECTIONS.split()
    assert re.search(r"decode of \d+ tokens at [\d.]+ a second, \d+% of the bandwidth", run.stdout)
    assert re.search(r"prefill of 63 tokens at \d+ a second, \d+% of the FLOP/s", run.stdout)
    assert "differ from one prefill's by 0.0000" in run.stdout


def test_it_prints_no_key_or_prompt_and_uses_neither_the_port_nor_the_disk_cache(tmp_path):
    (tmp_path / "keys").write_text("secret-in-file\n")
    keys = ("--api-key", "secret-1", "--admin-key", "secret-2", "--api-key-file", tmp_path / "keys")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = ("--port", taken.getsockname()[1], "--cache-dir", tmp_path / "cache", *keys)
        flags += ("--device", "cpu", "--log-prompts", "--log-level", "debug")
        run = doctor(tiny_checkpoint("granitemoehybrid"), *flags, env={"HF_TOKEN": "secret-3"})
    assert run.returncode == 0, run.stdout
    assert not re.search("secret|river", (run.stdout + run.stderr).replace("driver", ""))
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("cards", [1, 2])
def test_a_gpus_answer_is_compared_with_the_cpus(cards):
    run = on_emulator(tiny_checkpoint("gpt_oss"), "--tensor-parallel-size", cards, cards=cards)
    assert run.returncode == 0, run.stdout
    assert [name for name in sections(run) if name != "MoE"] == SECTIONS.split()
    assert re.search(r"MXFP4 experts +\d+ +\d+% .*multiply few rows", run.stdout)
    assert 0 < float(re.search(r"differ from the CPU's by ([\d.]+)", run.stdout)[1]) < 0.1


@pytest.mark.parametrize(
    ("trouble", "fault"),
    [
        ("cublas-sum", "the self-test failed in bf16 matmul"),
        ("graph", "CUDA graphs are off"),
        ("kernel", "CUDA failed to .*illegal memory access"),
    ],
)
def test_a_fault_is_in_the_report_and_in_the_exit_status(tmp_path, trouble, fault):
    (tmp_path / trouble).touch()
    run = on_emulator(tiny_checkpoint("llama"), troubles=tmp_path)
    assert run.returncode == 1
    assert re.search(f"^Fault: +{fault}", run.stdout, re.MULTILINE)
    assert sections(run)[:2] == ["Oriel", "Host"]
    assert run.stdout.endswith("Result: there is a fault, as above\n")


def test_a_driver_that_is_too_old_and_a_missing_model_are_faults(tmp_path):
    old = on_emulator(tiny_checkpoint("llama"), machine="old-driver")
    assert (old.returncode, sections(old)) == (1, ["Oriel", "Host", "Fault", "Result"])
    assert "supports CUDA 12.4" in old.stdout
    missing = doctor(tmp_path, "--device", "cpu")
    assert missing.returncode == 1
    assert re.search("^Fault: .*config.json", missing.stdout, re.MULTILINE)
