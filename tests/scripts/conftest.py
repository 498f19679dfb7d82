"""A pretended machine: a copy of the scripts, and stand-ins for the programs that they call."""

import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "scripts"
TOOLS = (
    "awk bash cp dirname env flock getconf grep ln mkdir mv nproc readlink rm sed sleep touch tr"
)

STAND_INS = {
    "dpkg-query": 'shift 2; for p; do grep -qsx "$p" "$HOME/missing" || echo "installed:$p"; done',
    "apt-get": '[[ $* != *install* ]] || rm "$HOME/missing"',
    "sudo": '"$@"',
    "sync": "",
    "ldconfig": "",
    "cpack": "",
    "ninja": '[[ ! -f $HOME/built ]] || echo "ninja: no work to do."',
    "cmake": """
        [[ $1 == --build ]] && exec touch "$HOME/built"
        [[ $2 == package ]] && folder=build-package || folder=build
        mkdir -p $folder && cd $folder && touch build.ninja CMakeCache.txt
        for a; do [[ $a =~ ^-D([^=]*)=(.*) ]] || continue
          sed -i "/^${BASH_REMATCH[1]}:/d" CMakeCache.txt
          echo "${BASH_REMATCH[1]}:STRING=${BASH_REMATCH[2]}" >>CMakeCache.txt
        done""",
    # It is pip too, which unpacks $HOME/wheels and then runs $HOME/after-pip.
    "python3": """
        [[ $2 == venv ]] && mkdir -p "$3/bin" && cp "$0" "$3/bin/python"
        [[ $2 == pip ]] || exit 0
        [[ ${*: -1} == *nccl* ]] && wheels=nccl || wheels=toolkit
        cp -r "$HOME/wheels/$wheels" "${@: -2:1}"
        [[ ! -f $HOME/after-pip ]] || source "$HOME/after-pip" """,
}


class Machine:
    def __init__(self, home):
        self.home = home
        self.clone = home / "my clone"
        shutil.copytree(SCRIPTS, self.clone / "scripts")
        # The real machine's toolkits and cards must not count.
        cuda = self.clone / "scripts/cuda.sh"
        text = cuda.read_text()
        for folder in "/usr/local", "/sys/bus":
            text = text.replace(folder, f'"$HOME"{folder}')
        cuda.write_text(text)
        for name, body in STAND_INS.items():
            self.program(name, body)
        for name in TOOLS.split():
            (home / "bin" / name).symlink_to(shutil.which(name))
        self.write(self.clone / "build/oriel", 'printf "%s\\n" "$PWD" "$@"')

        self.toolkit("wheels/toolkit/nvidia/cu13", "13.5")
        for file in (
            "toolkit/nvidia/cu13/lib/libcudart.so.13",
            "toolkit/nvidia_cublas-13.dist-info/METADATA",
            "nccl/nvidia/nccl/lib/libnccl.so.2",
            "nccl/nvidia_nccl-2.dist-info/METADATA",
        ):
            self.write(home / "wheels" / file, "")

    def write(self, path, body):
        path.parent.mkdir(exist_ok=True, parents=True)
        path.write_text(f"#!/bin/bash\n{body}\n")
        path.chmod(0o755)

    def program(self, name, body):
        self.write(self.home / "bin" / name, f'echo {name} "$*" >>"$HOME/calls"\n{body}')

    def cards(self, *capabilities, driver="580.65.06"):
        lines = "".join(f"{capability}, NVIDIA Card\n" for capability in capabilities)
        self.program(
            "nvidia-smi",
            f"""case $1 in
                  -L) echo "GPU 0: NVIDIA Card" ;;
                  *=driver_version) echo {driver} ;;
                  *=compute_cap,name) printf '{lines}' ;;
                  *=compute_cap) printf '%s\\n' {" ".join(capabilities)} ;;
                esac""",
        )

    def toolkit(self, folder, release, knows="80 86 89 90 100 120", compiling=""):
        nvcc = self.home / folder / "bin/nvcc"
        self.write(
            nvcc,
            f"""case $1 in
                  --version) echo "Cuda compilation tools, release {release}, V{release}.1" ;;
                  --list-gpu-code) printf 'sm_%s\\n' {knows} ;;
                  *) {compiling} ;;
                esac""",
        )
        return str(nvcc)

    def run(self, script, *flags, **env):
        (self.home / "calls").write_text("")
        run = subprocess.run(
            [self.clone / "scripts" / script, *flags],
            cwd=self.home,
            env={"HOME": str(self.home), "PATH": f"{self.home}/bin", **env},
            capture_output=True,
            text=True,
        )
        self.calls = (self.home / "calls").read_text()
        return run

    def serve(self, *flags, **env):
        return self.run("serve", *flags, **env)

    def setting(self, name, folder="build"):
        lines = (self.clone / folder / "CMakeCache.txt").read_text().splitlines()
        return dict(line.split(":STRING=") for line in lines).get(name)


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)
