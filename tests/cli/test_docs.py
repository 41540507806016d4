"""Runs every command and example of the README and the manual, page by page, in a folder that has no Makefile.

A line that ends in `# needs ...` is only parsed. The workers are simulated, since the real ones would take an hour.
"""

import gc
import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import pytest

import made_up
import pythons
from flopgrid.cli import options
from flopgrid.cli.commands import COMMANDS
from flopgrid.cli.main import main, parse
from flopgrid.measure import host, peak
from flopgrid.measure.reproduction import Reproduction
from flopgrid.measure.shape_search import Search
from flopgrid.runtimes.venv import VenvRuntime
from helpers import ROOT, make
from simulated import Machine, SimulatedClient

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODEL = '{"n_embd": 32, "n_layer": 2, "n_head": 2, "vocab_size": 96}'
USERS_FILES = {
    "trace.json.gz": "m,n,k,count\n64,64,64,2",  # only a file's content says what it is
    "config.json": MODEL,
    "openai-community/gpt2/config.json": MODEL,  # a folder comes before a name on the hub
    "Qwen/Qwen2.5-7B/config.json": MODEL,
    "HuggingFaceTB/SmolLM2-135M/config.json": MODEL,
    "llama-3-8b.json": MODEL,
    "prices.csv": "platform,usd_per_hour\ngpu,2\nmy-vm,0.1\nNVIDIA L4,0.5",
    "logs/v100/mnist_torch.csv": "elapsed\n5\n4\n4",
    "kernels.py": "def matmul(a, b):\n    return a @ b\ndef attend(q, k, v):\n    return q\n",
}


def blocks(page, *languages):
    return re.findall(rf"```({'|'.join(languages)})\n(.*?)```", page.read_text(), re.DOTALL)


def lines_of(language, text):
    return text.splitlines() if language == "sh" else re.findall(r"- run: (.*)", text)


def flopgrid_words(line):
    """What a line asks of flopgrid. Of make, that is asked without running it."""
    words = shlex.split(re.sub(r'^eval "\$\((.*)\)".*', r"\1", line), comments=True)
    if words[0] == "make":
        done = make("--dry-run", *words[1:])
        assert done.returncode == 0, done.stderr
        return [shlex.split(found) for found in re.findall(r"^\.venv/bin/flopgrid (.*)", done.stdout, re.MULTILINE)]
    assert Path(words[0]).name == "flopgrid" or "# needs" in line, f"no test runs: {line}"
    return [words[1:]] if Path(words[0]).name == "flopgrid" else []


@pytest.fixture
def users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in USERS_FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    for folder in ("envs/train", ".venv", "main/.venv"):
        pythons.pretend_to_install(pythons.with_packages(tmp_path / folder, "numpy"), "torch")
    for folder in ("results/reference", "examples"):
        shutil.copytree(ROOT / folder, folder)
    for folder in ("results/runs/earlier", "before", "after"):
        shutil.copytree(ROOT / "results/reference/cpu", folder)
    made_up.write(Path("results/runs/rented"), [made_up.cell(gflops=5e4, device=made_up.H100)])
    machine = Machine()
    machine.take_over_the_clocks(monkeypatch)
    monkeypatch.setattr(peak, "Search", partial(Search, clock=machine.read_clock))
    monkeypatch.setattr(host, "Client", lambda plan, _, writer, stop: SimulatedClient(plan, writer, machine, 8))
    monkeypatch.setattr(host, "choose_runtime", lambda *_: VenvRuntime(print))
    monkeypatch.setattr(VenvRuntime, "must_download", lambda *_: False)
    for step in ("adapt", "install"):  # Simulated workers have no versions. test_reproduce.py installs real ones.
        monkeypatch.setattr(Reproduction, step, lambda *_: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(gc, "set_threshold", lambda *_: None)
    monkeypatch.setattr(gc, "freeze", lambda: None)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh", "python", "toml")], ids=lambda p: p.stem)
def test_every_example_runs(page, users_folder):
    examples = blocks(page, "toml") + blocks(page, "sh", "yaml", "python")
    for language, text in examples:
        if language == "toml":
            Path(re.match(r"# (\S+\.toml)\n", text)[1]).write_text(text)
        elif language == "python":
            exec(text, {})
        else:
            for line, words in ((it, words) for it in lines_of(language, text) for words in flopgrid_words(it)):
                if "# needs" not in line:
                    assert main(words) == 0, line
                elif hasattr(args := parse(words)[1], "spec"):  # the values of its flags are read only now
                    options.spec_from(args)
    for name in (re.match(r"# (\S+)", text)[1] for language, text in examples if language == "toml"):
        assert any(name in text for language, text in examples if language != "toml"), f"nothing reads {name}"


def test_every_command_has_an_example():
    shown = "".join(text for page in PAGES for _, text in blocks(page, "sh"))
    assert set(re.findall(r"flopgrid ([a-z]+)", shown)) == set(COMMANDS)


def test_every_link_leads_somewhere():
    for page in (*PAGES, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"):
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
            slugs = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert not anchor or anchor in slugs, f"{page.name}: {target}#{anchor}"


@pytest.mark.parametrize(("block", "run"), [(0, "cpu"), (1, "model")])
def test_the_readme_shows_what_a_reference_run_prints(capsys, block, run):
    execute, args = parse(["matrix", str(ROOT / "results/reference" / run)])
    execute(args)
    assert blocks(PAGES[0], "text")[block][1] == capsys.readouterr().out


def test_the_tour_of_the_code_names_real_files_and_functions():
    tour = (ROOT / "docs/development.md").read_text().partition("## One plain run")[2].partition("\n## ")[0]
    steps = re.findall(r"\| `([\w/]+\.py)` \| ([^|]*) \|", tour)
    assert len(steps) > 10
    for file, names in steps:
        source = (ROOT / "bench/flopgrid" / file).read_text()
        for name in (part for found in re.findall(r"`([\w.]+)`", names) for part in found.split(".")):
            assert re.search(rf"(def|class) {name}\b", source), f"{file} has no {name}"
