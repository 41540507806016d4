import os
import re
import shutil
import sys

import pytest
from playwright.sync_api import sync_playwright

import made_up
from flopgrid.display.charts import LOOKS
from helpers import ROOT, SMALL, flopgrid
from made_up import CPU, H100, V3, cell, ladder, training

SCRIPT = "<script>alert(1)</script>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser(missing):
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None) or missing(
        "no Chromium on the PATH; CHROMIUM names another"
    )
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


def several_devices(folder):
    cells = [*ladder(CPU, 150, price=0.1), *ladder(H100, 50_000, price=3.0), *ladder(V3, 9000, price=1.0)]
    cells += [cell(SCRIPT, 90, size, framework="numpy", price=0.1) for size in (256, 1024)]
    cells += [
        cell("jax", 4e5 * count**0.85, device=H100, case=made_up.sharded(count, "bf16"), price=3.0)
        for count in (1, 2, 4)
    ]
    cells += [
        cell("tf", "unsupported", precision="fp8"),
        cell(gflops=20, case=made_up.MEMORY),
    ]
    return made_up.write(folder, [*cells, training("torch", 900), training("jax", 2000)])


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    flopgrid("report", several_devices(folder / "run"), "--out", folder / "report.html", "--charts", folder / "charts")
    return folder


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (375, "dark")])
def test_it_draws_offline_with_no_error(browser, report, width, scheme):
    page, trouble, requests = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme), [], []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: trouble.append(what))
    page.on("request", lambda request: requests.append(request.url))
    page.goto((report / "report.html").as_uri())

    assert not trouble
    assert requests == [page.url]
    assert page.locator("h2").all_inner_texts() == [
        "What to use", "Time and cost", "Charts", "In detail", "Does matmul predict training?", "Notes",
        "Environments", "Runs",
    ]  # fmt: skip
    findings = page.locator(".answer li").all_inner_texts()
    assert len(findings) <= 5
    assert findings[0].startswith("For mlp batch 32, use jax in fp32: 2,000 samples/s")
    matrix = page.locator("table").first.bounding_box()
    assert matrix["y"] + matrix["height"] < 800
    page.evaluate("document.querySelectorAll('details').forEach(folded => folded.open = true)")
    charts = page.locator(".chart").all()
    assert len(charts) > 12
    for chart in charts:
        assert chart.bounding_box()["width"] > 250
        assert chart.locator(".role-mark path").count() >= 2
    assert page.locator(f'.role-mark path[fill="{LOOKS["jax"][0]}"]').count() > 10
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("script").count() == 0
    text = page.inner_text("body")
    assert all(words in text for words in (SCRIPT, "because it is unsupported", "flopgrid run", "1.00×"))
    ink = page.evaluate("getComputedStyle(document.querySelector('.role-title-text text')).fill")
    assert (int(ink[4:].split(",")[0]) > 128) == (scheme == "dark")


def test_a_contest_with_no_winner_has_no_star_and_the_cheapest_machine_leads(tmp_path):
    cells = [cell(name, 700_000, 8192, "bf16", H100, price=3.0) for name in ("torch", "jax")]
    run = made_up.write(tmp_path / "run", [*cells, cell("jax", 50_000, 8192, "bf16", V3, price=0.1)])
    flopgrid("report", run, "--out", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert "use jax in bf16 on TPU v3" in page
    assert "$0.00056 per PFLOP" in page  # 20 s at ten cents an hour
    assert not re.search(r">\d{3}\*", page)


def test_a_plain_runs_charts_fill_a_desktop_and_its_matrix_fits_a_phone(browser, tmp_path):
    flopgrid("report", ROOT / "results" / "reference" / "cpu", "--out", tmp_path / "r.html")
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.goto((tmp_path / "r.html").as_uri())
    boxes = [chart.bounding_box() for chart in page.locator(".chart svg:visible").all()]
    assert max(box["x"] + box["width"] for box in boxes) - min(box["x"] for box in boxes) > 1000
    page.set_viewport_size({"width": 375, "height": 800})
    assert page.locator("table").first.bounding_box()["width"] < 360


def test_it_opens_with_what_was_asked_about_and_shows_no_local_path(tmp_path):
    (shapes := tmp_path / "my folder" / "mine.csv").parent.mkdir()
    shapes.write_text("m,n,k,count\n512,512,512,3")
    flopgrid("run", *SMALL[:6], "--rounds", 3, "--yardstick=off", f"--shapes={shapes}", "--out", tmp_path / "a b")
    with (several_devices(tmp_path / "older") / "cells.jsonl").open("a") as file:
        file.write("damaged")
    flopgrid("report", tmp_path, "--shapes", shapes, "--out", tmp_path / "r.html")
    page, markdown = (tmp_path / "r.html").read_text(), (tmp_path / "a b" / "matrix.md").read_text()
    assert re.search("<h2>(.*?)</h2>", page)[1].startswith("What to rent for shapes of mine")
    assert all(words in page for words in ("--shapes=mine.csv", "--shapes mine.csv", "could not be read"))
    assert not any(word in page + markdown for word in (tmp_path.name, "my folder", sys.prefix))


def test_charts_export(report):
    svgs, pngs = (sorted((report / "charts").glob(f"*.{kind}")) for kind in ("svg", "png"))
    assert [path.stem for path in svgs] == [path.stem for path in pngs] != []
    assert pngs[0].read_bytes().startswith(b"\x89PNG")
    assert not any("<script" in path.read_text() for path in svgs)


def test_sections_with_no_data_are_left_out(tmp_path):
    flopgrid("report", made_up.write(tmp_path / "run", [cell(gflops="unavailable")]), "--out", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert "because it is unavailable" in page
    assert not any(title in page for title in ("<li>Use", "Speed against", "roofline", "Time and cost"))


def test_one_size_for_each_contender_makes_no_curve_and_a_gap_keeps_its_reason(tmp_path):
    cells = [cell("jax", 50_000, 8192, "fp8", H100), cell("torch", 9, 256, "fp8", H100)]
    cells += [cell("tf", "unsupported", 8192, "fp8", H100), cell("tf", 40_000, 8192, "fp32", H100)]
    flopgrid("report", made_up.write(tmp_path / "run", cells), "--out", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert "fp8 speed against size" not in page
    assert page.count("because it is unsupported") > 1


def test_it_overwrites_only_a_page(tmp_path):
    run = made_up.write(tmp_path, [cell()])
    assert "not overwritten" in flopgrid("report", run, "--out", run / "cells.jsonl", code=2).stderr
