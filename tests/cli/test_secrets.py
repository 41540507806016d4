import json
import shlex
import shutil

import pytest

from flopgrid import api
from flopgrid.redaction import is_secret, redacted
from helpers import ROOT, SMALL, flopgrid, latest, spec_file

SECRET = "opensesame"
# It needs the secret, and lets it out in every way that it can.
KERNEL = f"""import os
token = os.environ["HF_TOKEN"]
assert token[::-1] == "{SECRET[::-1]}"
def f(a, b):
    if len(a) == 32:
        os.write(2, token[:4].encode()); os.write(2, token[4:].encode() + b"\\n")
        raise RuntimeError("denied for " + token + " at " + os.environ["MIRROR"])
    return a @ b
"""


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("HF_TOKEN", "abcd", True), ("PGPASSWORD", "abcd", True), ("aws_secret_access_key", "abcd", True),
        ("WANDB_API_KEY", "abcd", True), ("NOTE", "ghp_" + "a" * 36, True), ("INDEX", "https://a.test/ab/simple", True),
        ("PROXY", "http://me:pw@a.test", True), ("ENDPOINT", "http://a.test:8080/", False),
        ("TOKENIZERS_PARALLELISM", "false", False), ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1", False),
        ("MAX_TOKENS", "4096", False), ("XLA_FLAGS", "--xla_disable_hlo_passes=a", False), ("KERAS_HOME", "/a", False),
    ],
)  # fmt: skip
def test_what_looks_like_a_secret(name, value, secret):
    assert is_secret(name, value) is secret


@pytest.mark.parametrize(
    "url", ["me:{}@a.test/x", "{}@a.test", "me:a/{}@a.test/", "a.test/{}/x", "a.test?t={}", "a.test/#{}", "a.test/x@{}"]
)
def test_no_part_of_an_address_keeps_a_credential(url):
    said = redacted(f"cannot fetch `https://{url.format(SECRET)}`, twice")
    assert (SECRET in said, said.startswith("cannot fetch `https://"), said.endswith("`, twice")) == (False, True, True)


def test_a_secret_reaches_the_worker_and_nothing_that_is_stored_or_shown(tmp_path):
    (tmp_path / "k.py").write_text(KERNEL)
    env = {"HF_TOKEN": SECRET, "MIRROR": f"https://a.test/{SECRET}2/simple"}
    contender = {"framework": "numpy", "function": f"{tmp_path}/k.py:f", "env": env}
    runs, keys = tmp_path / "runs", {"precision": "fp32", "sizes": [32, 64], "rounds": 3, "yardstick": "off"}
    api.run(contender=[contender], runtime="current", out=runs / "a", quiet=True, **keys)
    assert [cell["status"] for cell in latest(runs / "a")] == ["failed", "ok"]
    assert "Set that variable" in flopgrid("run", "--resume", runs / "a", code=2).stderr
    done = [
        flopgrid("reproduce", runs / "a", "--out", runs / "b", "--runtime", "current", env=env, code=1),
        flopgrid("run", spec_file(tmp_path, contender), "--runtime", "current", "--dry-run"),
        flopgrid("history", runs),
    ]
    assert [cell["status"] for cell in latest(runs / "b")] == ["failed", "ok"]
    api.report(runs, out=runs / "page.html")
    texts = [*(it.stdout + it.stderr for it in done), *(path.read_text() for path in runs.rglob("*.*"))]
    assert [text for text in texts if SECRET in text] == []
    assert "denied for ***" in next(runs.glob("a/logs/*")).read_text()


def test_an_earlier_releases_run_shows_no_secret_that_it_stored(tmp_path):
    old = shutil.copytree(ROOT / "tests" / "fixtures" / "format-2", tmp_path / "old")
    cells = (old / "cells.jsonl").read_text()
    (old / "cells.jsonl").write_text(cells.replace('"contender":"numpy"', f'"contender":"numpy HF_TOKEN={SECRET}"'))
    lines = [json.loads(line) for line in (old / "environments.jsonl").read_text().splitlines()]
    (old / "environments.jsonl").write_text(
        "\n".join(json.dumps({**it, "variables": {"A_KEY": SECRET}}) for it in lines)
    )
    said = flopgrid("cells", old).stdout + flopgrid("compare", ROOT / "tests" / "fixtures" / "format-2", old).stdout
    assert ("numpy HF_TOKEN=***" in said, "is ***" in said, SECRET in said) == (True, True, False)


def test_a_folder_in_a_printed_command_is_one_word(tmp_path):
    out = tmp_path / "a b $(touch ran)"
    flopgrid("run", *SMALL, "--out", out)
    said = flopgrid("run", *SMALL, "--out", out, code=2).stderr
    assert shlex.split(said.rpartition("that run:")[2])[-2:] == ["--resume", str(out)]
