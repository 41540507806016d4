import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import flopgrid as api
from flopgrid.cli.commands import COMMANDS
from helpers import COMMAND, ROOT, SMALL, flopgrid, make, rows, spec_file
from plants import planted


@pytest.mark.parametrize("command", COMMANDS)
def test_help_imports_nothing_slow(command):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "flopgrid", command, "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert f"usage: flopgrid {command}" in done.stdout
    assert not re.search(r"\| +(pandas|numpy|docker|rich|altair)$", done.stderr, re.MULTILINE)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["matirx"], "Did you mean matrix?"),
        (["bench"], "unknown command"),
        (["run", "quik"], "Did you mean quick?"),
        (["run", "quick", "--spec", "full"], "two specs"),
        (["run", "--framwork", "tf"], "Did you mean --framework?"),
        (["run", "--framework", "tensorflw"], "Did you mean tf?"),
        (["run", "--spec", "quik"], "Did you mean quick?"),
        (["run", "--runtime", "dokcer"], "Did you mean docker?"),
        (["run", "--resume", "x", "--sizes", "8"], "leave out sizes"),
        (["run", "--out", ""], "a path is empty"),
        (["run", "--hosts", "a", "--runtime", "venv"], "remote hosts run containers"),
        (["submit", "--resume", "x", "--account", "lab"], "Only --time can be changed"),
        (["submit", "--resume", "x", "--runtime", "current"], "Only --time can be changed"),
        (["submit", "--partition", "a; reboot"], "is not a name"),
        (["submit", "--account=-x"], "is not a name"),
        (["submit", "--time", "1 --wrap=x"], "is not a Slurm time"),
        (["submit", "--constraint", "a'b"], "is not a node feature"),
    ],
)
def test_bad_usage_exits_2_before_anything_is_installed_or_written(tmp_path, words, said):
    assert said in flopgrid(*words, code=2, cwd=tmp_path, env={"FLOPGRID_CACHE": str(tmp_path / "cache")}).stderr
    assert not list(tmp_path.iterdir())


def test_doctor_and_its_self_test(tmp_path):
    env = {"DOCKER_HOST": f"unix://{tmp_path}/none", "FLOPGRID_CACHE": str(tmp_path)}
    shown = flopgrid("doctor", env=env).stdout
    assert all(text in shown for text in ("No Docker engine answers", "runtime: venv", "the first run will install it"))
    assert "runtime: apptainer" in flopgrid("doctor", "--runtime", "apptainer", env=env).stdout


def test_the_self_test_needs_no_docker_sdk_and_leaves_one_file(tmp_path):
    (tmp_path / "docker.py").write_text("raise ImportError('there is no Docker SDK here')")
    spec = spec_file(tmp_path, {"name": "sound"}, {"name": "faulty", "env": planted("aborts-at-start")})
    words = ["--verify", "--runtime", "current", "--spec", spec, "--out", tmp_path / "run"]
    done = flopgrid("doctor", *words, env={"PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT / "bench")])}, code=1)
    assert str(tmp_path / "run" / "doctor.txt") in done.stderr
    for text in (done.stdout, (tmp_path / "run" / "doctor.txt").read_text()):
        assert re.search(r"fp32 +ok .* GFLOP/s +error", text)
        assert "this card is too new" in text
    assert all(part in text for part in ('"packages"', "Fatal Python error", "cpu: "))


def test_the_catalogue_has_peak_per_watt_and_per_dollar(tmp_path):
    (tmp_path / "p.csv").write_text("platform,usd_per_hour\nTesla T4,0.5")
    found = {row["name"]: row for row in rows("hardware", "--prices", tmp_path / "p.csv")}
    assert [float(found["Tesla T4"][key]) for key in ("tflops_per_watt", "tflops_per_dollar")] == pytest.approx(
        [65 / 70, 130]
    )
    assert not found["TPU v5e"]["tflops_per_dollar"]
    assert all(row["price_source"] for row in rows("hardware") if row["price_per_hour"])


def test_the_python_interface(tmp_path):
    folder = api.run(
        "quick",
        runtime="current",
        framework="numpy",
        threads=[1, 2],
        precision="fp32",
        sizes=[128],
        rounds=3,
        out=tmp_path,
        quiet=True,
    )
    assert api.load(folder)["status"].tolist() == ["ok", "ok"]
    assert api.matrix(folder)["contender"].tolist() == ["numpy 1t", "numpy 2t"]
    (found,) = api.compare(folder).itertuples()
    assert (found.a, found.b) == ("numpy 1t", "numpy 2t")
    assert found.rounds <= 3
    assert found.method in ("paired rounds", "few rounds, drift allowed")  # The second is where some were crowded.
    with pytest.raises(api.FlopgridError, match="Did you mean precisions"):
        api.run(precisoin="fp32")


def test_make_passes_text_as_text(tmp_path):
    out = tmp_path / 'it\'s a $(shell touch made) `touch ran`; "run"'
    variables = [f"{flag[2:].upper()}={value}" for flag, value in zip(SMALL[:8:2], SMALL[1:8:2], strict=True)]
    done = make("bench", *variables, f"PYTHON={sys.executable}", "BUDGET=1", f"OUT={out}")
    assert done.returncode == 0, done.stderr
    assert (out / "matrix.md").exists()
    more = shlex.split(done.stderr.rpartition("More: ")[2])
    assert more[:2] == ["make", "matrix"]
    assert "numpy" in make(*more[1:]).stdout
    python = sys.executable.rpartition("/")[2]
    command = f"`make bench FRAMEWORK=numpy RUNTIME=current PYTHON={python} PRECISION=fp32 SIZES=128 BUDGET=1`"
    assert command in (out / "matrix.md").read_text()
    assert not any((ROOT / name).exists() for name in ("made", "ran"))


@pytest.mark.parametrize("start", [COMMAND, [Path(sys.executable).with_name("flopgrid")], ["flopgrid"]], ids=str)
def test_without_a_makefile_a_printed_command_runs_as_flopgrid_was_started(tmp_path, start):
    (tmp_path / "my shapes.csv").write_text("m,n,k,count\n512,512,512,3")
    path = f"{Path(sys.executable).parent}:" * (start == ["flopgrid"]) + os.defpath
    options = {
        "cwd": tmp_path,
        "env": {**os.environ, "PATH": path},
        "capture_output": True,
        "text": True,
        "check": True,
    }
    *_, line = subprocess.run([*start, "advise", "--shapes", "my shapes.csv"], **options).stdout.splitlines()
    words = shlex.split(line)
    assert words[: len(start) + 1] == [*map(str, start), "run"]
    assert "shapes" in subprocess.run([*words[: words.index("--hosts")], "--dry-run"], **options).stdout


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("mat", "matrix"),
        ("run --fra", "--framework"),
        ("run --framework torch,j", "torch,jax"),
        ("matrix --metric b", "best"),
    ],
)
def test_bash_completes_commands_flags_and_names(typed, offered):
    script = f"""eval "$(flopgrid completion bash)"; function=$(complete -p flopgrid | grep -o '_python\\w*')
        COMP_LINE='flopgrid {typed}'; COMP_POINT=${{#COMP_LINE}}; $function flopgrid; echo "${{COMPREPLY[@]}}" """
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    assert subprocess.run(
        ["bash", "-c", script], env=env, capture_output=True, text=True, check=True
    ).stdout.split() == [offered]


@pytest.mark.parametrize(
    ("variable", "said"),
    [
        ("FRAMEWORK=tensorflw", "Did you mean tf?"),
        ("FRAMEWROK=tf", "unknown variable FRAMEWROK"),
        ("DEVICE=cuda:200", "is unavailable"),
    ],
)
def test_in_a_fresh_clone_make_refuses_before_setting_anything_up(tmp_path, variable, said):
    shutil.copy(ROOT / "Makefile", tmp_path)
    (tmp_path / "bench").symlink_to(ROOT / "bench")
    done = make("bench", variable, f"PYTHON={sys.executable} -S", cwd=tmp_path)  # -S: the standard library alone
    assert done.returncode != 0
    assert said in done.stderr
    assert not (tmp_path / ".venv").exists()
