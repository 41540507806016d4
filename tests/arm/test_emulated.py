"""NumPy and JAX on an emulated Arm CPU: the whole of `flopgrid run`, with the shipped pins. Run by `make test-arm`.

It shows that the code works there, and nothing of speed.
"""

import os
import shutil
import subprocess
import sys

import pytest

from flopgrid import paths
from flopgrid.packages import mirrors, pins
from helpers import ROOT, records, rows

SYSTEM_ROOT = "/usr/aarch64-linux-gnu"  # Debian's libc6-arm64-cross
HOST_NEEDS = ("ftfy", "filelock", "msgspec", "packaging", "rich")
NEOVERSE_N1 = """processor\t: {}
Features\t: fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop asimddp
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x3
CPU part\t: 0xd0c
CPU revision\t: 1

"""


def arm_root(root):
    """Files that qemu shows in place of the host's. With an x86 /proc/cpuinfo, any product crashes Arm's JAX."""
    (root / "proc").mkdir(parents=True)
    (root / "proc/cpuinfo").write_text("".join(map(NEOVERSE_N1.format, range(os.cpu_count()))))
    (root / "lib").symlink_to(f"{SYSTEM_ROOT}/lib")
    return root


@pytest.fixture(scope="module")
def python(missing, tmp_path_factory):
    """A script that starts an Arm Python. It gives itself as `sys.executable`, so that workers are emulated too."""
    if not all(map(shutil.which, ("qemu-aarch64", "micromamba", f"{SYSTEM_ROOT}/lib/ld-linux-aarch64.so.1"))):
        missing("it needs micromamba, and Debian's qemu-user and libc6-arm64-cross")
    folder = tmp_path_factory.mktemp("arm")
    create = ["micromamba", "create", "-qy", "--platform", "linux-aarch64", "-c", "conda-forge", "-p", folder / "env"]
    subprocess.run([*create, "python=3.12"], check=True, env={**os.environ, "CONDA_OVERRIDE_GLIBC": "2.28"})
    install = [sys.executable, "-m", "uv", "pip", "install", "-q", "--no-config", "--python-version", "3.12"]
    install += ["--python-platform", "aarch64-manylinux_2_28", "--target", folder / "env/lib/python3.12/site-packages"]
    env = pins.uv_environment(mirrors.remote_only(mirrors.pip_settings()))
    subprocess.run([*install, "-r", paths.docker_dir() / "stacks/jax-cpu.txt", *HOST_NEEDS], check=True, env=env)
    script = folder / "env/bin/emulated"
    root = arm_root(folder / "root")
    script.write_text(
        f'#!/bin/sh\nexec qemu-aarch64 -cpu neoverse-n1 -L {root} -0 "$0" {folder}/env/bin/python3.12 "$@"\n'
    )
    script.chmod(0o755)
    return script


@pytest.mark.parametrize("framework", ["numpy", "jax"])
def test_a_verified_cell(python, framework, tmp_path):
    words = ["--framework", framework, "--precision", "fp32,int8", "--sizes", "96x64x32", "--rounds", "3"]
    command = [python, "-m", "flopgrid", "run", "--runtime", "current", *words, "--timeout", "10m", "--out", tmp_path]
    subprocess.run(command, check=True, env={**os.environ, "PYTHONPATH": str(ROOT / "bench")})
    assert [row["status"] for row in rows("cells", tmp_path)] == ["ok", "ok"]
    (environment,) = records(tmp_path, "environments.jsonl")
    assert environment["device"]["cpu"]["core"] == "Neoverse N1"
    assert (environment["system"], environment["device"]["cpu"]["platform"]) == ("Linux aarch64", "linux-aarch64")
