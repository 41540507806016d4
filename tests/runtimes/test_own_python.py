"""--python, and `make` with RUNTIME=current: the user's own environment is measured as it is."""

import os
import subprocess
import sys

import numpy as np
import pytest

import flopgrid as api
import pythons
import sysroots
from flopgrid.devices.detect import detect
from flopgrid.devices.system import System
from flopgrid.measure.plan import plan_device
from flopgrid.runtimes import choose, engine
from flopgrid.runtimes.current import CurrentRuntime
from flopgrid.spec.load import load_spec
from helpers import flopgrid, make, records

TINY = ["--precision", "fp32", "--sizes", "64", "--rounds", "1", "--yardstick", "off"]


@pytest.fixture
def own(tmp_path):
    return pythons.with_packages(tmp_path / "my env", "numpy")


def files_of(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*") if "__pycache__" not in path.parts}


def test_what_is_there_is_measured_with_its_version_and_what_is_absent_gets_one_line(own, tmp_path):
    before = files_of(own)
    done = flopgrid("run", "--python", own, *TINY, "--out", tmp_path / "run")
    lines = done.stdout.splitlines()
    assert [line.split()[0] for line in lines if line.startswith(("numpy", "torch", "tf", "jax"))] == ["numpy"]
    assert "No torch, tf or jax: not in this Python. Install it, or use RUNTIME=venv" in lines
    assert f"Your own versions: numpy {np.__version__}" in lines
    assert "unavailable" not in done.stdout + done.stderr
    (started,) = (it for it in records(tmp_path / "run", "environments.jsonl") if "version" in it)
    assert (started["runtime"], started["packages"]) == ("current", {"numpy": np.__version__})
    assert files_of(own) == before

    # A resume goes on in that Python, and finds what has been installed since.
    pythons.pretend_to_install(own, "jax")
    assert "this is only its name" in flopgrid("run", "--resume", tmp_path / "run").stdout


def test_a_framework_that_is_named_and_absent_fails_the_run(own, tmp_path):
    done = flopgrid("run", "--python", own, "--framework", "jax", *TINY, "--out", tmp_path / "run", code=1)
    assert "jax on cpu: not in this Python" in done.stderr


def test_the_self_test_asks_only_for_the_frameworks_that_are_there(own, tmp_path):
    (spec := tmp_path / "spec.toml").write_text('precisions = ["fp32"]\nsizes = [64]')
    done = flopgrid("doctor", "--verify", "--spec", spec, "--python", own / "bin" / "python", "--out", tmp_path / "run")
    assert f"runtime: current, in {own}/bin/python" in done.stdout
    assert "The self-test passed" in done.stdout
    assert {cell["case"]["operation"]["m"] for cell in records(tmp_path / "run")} == {64}  # the spec's, not doctor's


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("nowhere", "there is no"),
        ("x" * 5000, "there is no"),
        ("folder", "holds no Python"),
        ("notes.txt", "cannot be run"),
        ("script", "is not a Python that works"),
        ("bare", "has no NumPy"),
        ("bare/bin/python", "-m pip install numpy"),
        ("old", "is Python 3.8.1"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_python_gets_one_line_and_leaves_no_run(tmp_path, name, said):
    (tmp_path / "folder").mkdir()
    (tmp_path / "notes.txt").write_text("no program")
    (tmp_path / "script").write_text("#!/bin/sh\necho hello; exit 3")
    report = '{"version": "3.8.1", "modules": [], "packages": {}}'
    (tmp_path / "old").write_text(f"#!/bin/sh\necho 'flopgrid-probe {report}'")
    for program in ("script", "old"):
        (tmp_path / program).chmod(0o755)
    pythons.with_packages(tmp_path / "bare")
    (pythons.site_packages(tmp_path / "bare") / "numpy").mkdir()  # as an uninstall may leave it
    done = flopgrid("run", "--python", name, code=2, cwd=tmp_path)
    (line,) = done.stderr.splitlines()
    assert said in line
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize("words", [["--runtime", "venv"], ["--hosts", "ssh://me@127.0.0.1"], ["--base-image", "x"]])
def test_options_that_contradict_it_are_refused(words):
    assert "Leave" in flopgrid("run", "--python", sys.executable, *words, "--dry-run", code=2).stderr


def test_the_current_folder_does_not_count_as_installed(own, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("torch.py", "json.py"):
        (tmp_path / name).write_text("raise SystemExit")
    assert CurrentRuntime(print, str(own)).interpreter().modules == {"numpy"}


@pytest.mark.parametrize("runtime", ["current", "Current"])
def test_make_measures_pythons_frameworks_and_not_those_of_its_own_venv(own, runtime):
    pythons.pretend_to_install(own, "torch")
    done = make("bench", f"RUNTIME={runtime}", f"PYTHON={own}", "DRY_RUN=1")
    assert "torch: installed here" in done.stdout, done.stderr
    assert "--python" not in make("--dry-run", "bench", f"PYTHON={own}").stdout


def test_from_python(own, tmp_path):
    folder = api.run(python=own, precision="fp32", sizes=64, rounds=1, yardstick=False, out=tmp_path / "run")
    assert folder == tmp_path / "run"
    assert {"numpy": np.__version__} in [it.get("packages") for it in records(folder, "environments.jsonl")]
    assert (folder / "matrix.md")._repr_html_() is None


@pytest.mark.parametrize(
    ("generation", "plugins", "expected"),
    [
        ("v6e", ["torch_xla"], "torch-xla"),
        ("v4", ["torch_tpu"], "torch-tpu"),
        ("v6e", ["torch_xla", "torch_tpu"], "torch-tpu"),
        ("v4", ["torch_xla", "torch_tpu"], "torch-xla"),
        ("v5e", [], "this Python has no torch_tpu or torch_xla. Install one, or use RUNTIME=venv"),
    ],
)
def test_on_a_tpu_torch_uses_the_plugin_that_is_there(own, tmp_path, generation, plugins, expected):
    for module in ("torch", *plugins):
        pythons.pretend_to_install(own, module)
    device = detect(["tpu"], System(sysroots.tpu(tmp_path / "root", generation)), remote=True)[0]
    plan = plan_device(load_spec(device="tpu", framework="torch"), device, CurrentRuntime(print, str(own)))
    assert [worker.stack.name for worker in plan.workers] + [why.reason for _, why in plan.absent] == [expected]


def test_on_a_mac_auto_measures_the_mac_even_where_an_engine_answers(monkeypatch):
    monkeypatch.setattr(engine, "connect", lambda: None)
    for system, expected in (("Linux", "docker"), ("Darwin", "venv")):
        monkeypatch.setattr(choose.platform, "system", lambda system=system: system)
        assert choose.choose_runtime("auto", None, print).name == expected
    assert choose.choose_runtime("docker", None, print).name == "docker"


def test_a_toolkit_on_the_library_path_does_not_replace_part_of_the_wheels_own(own, tmp_path):
    """As NVIDIA builds them: cuBLAS finds cuBLASLt beside itself, by a RUNPATH, which LD_LIBRARY_PATH overrides."""
    wheel, toolkit = pythons.site_packages(own) / "nvidia" / "cublas" / "lib", tmp_path / "toolkit"

    def build(folder, name, source, *options):
        folder.mkdir(parents=True, exist_ok=True)
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", name, f"-Wl,-soname,{name}", *options]
        subprocess.run(command, input=source, text=True, cwd=folder, check=True)

    build(toolkit, "libLt.so", "int release(void) { return 9; }")
    build(wheel, "libLt.so", "int release(void) { return 8; }")
    runpath = "-Wl,--enable-new-dtags,-rpath,$ORIGIN"
    build(wheel, "libblas.so", "int release(void); int loaded(void) { return release(); }", "-L.", "-lLt", runpath)
    load = f"import ctypes\nRELEASE = ctypes.CDLL({str(wheel / 'libblas.so')!r}).loaded()\n"
    env = {"LD_LIBRARY_PATH": str(toolkit)}
    assert subprocess.check_output([sys.executable, "-c", f"{load}print(RELEASE)"], env={**os.environ, **env}) == b"9\n"

    (tmp_path / "kernel.py").write_text(f"{load}def multiply(a, b):\n    return a @ b * (RELEASE == 8)\n")
    (tmp_path / "spec.toml").write_text('[[contender]]\nframework = "numpy"\nfunction = "kernel.py:multiply"')
    flopgrid("run", tmp_path / "spec.toml", "--python", own, *TINY, "--out", tmp_path / "run", env=env)
    assert {cell["status"] for cell in records(tmp_path / "run")} == {"ok"}
