import json
import os
import re
import shutil
import sys

import pytest
from playwright.sync_api import sync_playwright

import made_up
from flopgrid.display.charts.style import LOOKS
from flopgrid.spec.load import load_spec
from flopgrid.workloads.case import Case
from helpers import ROOT, SMALL, flopgrid
from made_up import CPU, H100, V3, cell, ladder, training
from models.families import LLAMA_3_1_8B

SCRIPT = "<script>alert(1)</script>"
# The pairs of labels in one chart that the browser draws over each other. A box is taller than its letters.
OVERLAPS = """() => [...document.querySelectorAll('.chart svg')].flatMap(chart => {
    const labels = [...chart.querySelectorAll('text')]
        .filter(label => label.textContent && label.getAttribute('opacity') !== '0')
        .map(label => [label.textContent, label.getBoundingClientRect()]);
    const shared = (a, b, low, high) => Math.min(a[high], b[high]) - Math.max(a[low], b[low]);
    return labels.flatMap(([text, a], place) => labels.slice(0, place)
        .filter(([, b]) => shared(a, b, 'left', 'right') > 1 && shared(a, b, 'top', 'bottom') > 4)
        .map(([other]) => [text, other]));
})"""
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser(missing):
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None) or missing(
        "no Chromium on the PATH; CHROMIUM names another"
    )
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


def own_file_run(folder):
    (folder / "mine.csv").write_text("m,n,k,count\n512,512,512,3")
    spec = load_spec(shapes=folder / "mine.csv", precision="fp32")
    (part,) = spec.programs[0].step("fp32").parts
    return made_up.write(folder / "own", [cell("jax", case=Case("shapes", part.operation))], spec=spec)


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
        "What to use", "The matrix", "Time and cost", "Charts", "In detail", "Does matmul predict training?", "Notes",
        "Environments", "For engineers",
    ]  # fmt: skip
    (headline,) = page.locator(".headline").all_inner_texts()
    assert headline.startswith("For mlp batch 32, use JAX in fp32 on AMD EPYC (Zen 3), 2 cores: 2,000 samples/s")
    matrix = page.locator("table").first.bounding_box()
    assert matrix["y"] + matrix["height"] < 800
    page.evaluate("document.querySelectorAll('details').forEach(folded => folded.open = true)")
    charts = page.locator(".chart").all()
    assert len(charts) > 12
    for chart in charts:
        assert chart.bounding_box()["width"] > 250
        assert chart.locator(".role-mark path").count() >= 2
    assert not page.evaluate(OVERLAPS)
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
    assert re.search('"headline">(.*?)</p>', page)[1].startswith("For the matrix products of mine.csv, rent ")
    assert all(words in page for words in ("--shapes=mine.csv", "--shapes mine.csv", "could not be read"))
    assert not any(word in page + markdown for word in (tmp_path.name, "my folder", sys.prefix))


def test_a_manager_reads_the_decision_first_and_no_code(browser, tmp_path):
    (tmp_path / "llama.json").write_text(json.dumps({**LLAMA_3_1_8B, "model_type": None}))
    spec = load_spec(framework="tf", threads="1,2")
    cells = [cell(name, speed, price=0.1, noise=0.05) for name, speed in (("tf 1t", 101), ("tf 2t", 100))]
    runs = made_up.write(tmp_path / "run", cells, spec=spec, threads=1), ROOT / "results" / "reference" / "cpu-skylake"
    serving = ["--model", tmp_path / "llama.json", "--task", "serve", "--batch", 900, "--min-tokens-per-s", 30]
    flopgrid("report", *runs, *serving, "--out", tmp_path / "r.html")
    page = browser.new_page()
    page.goto((tmp_path / "r.html").as_uri())
    rental, measured = page.locator(".headline").all_inner_texts()
    assert re.match(r"To serve llama to 900 users at 30 tokens a second each, rent .* at \$[\d.]+ an hour", rental)
    assert re.match(r"For large matrix products, use TensorFlow on 1 thread in fp32 on .* at \$0.10 an hour", measured)
    assert all(words in page.inner_text(".answer") for words in ("This is an estimate", "in the tables)"))
    assert page.locator(".code code, .code pre").count() > 2
    assert page.locator("pre:visible, .code code:visible").count() == 0
    assert page.locator("section").last.get_attribute("class") == "code"
    page.evaluate("document.querySelectorAll('details').forEach(folded => folded.open = true)")
    assert not page.evaluate(OVERLAPS)


def test_each_model_has_its_own_decision(tmp_path):
    flopgrid("report", ROOT / "results" / "reference" / "model", own_file_run(tmp_path), "--out", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    headlines = re.findall('"headline">(.*?)</p>', page)
    matrices = page[page.index("<h2>The matrix") :].partition("</section>")[0]
    assert (matrices.count("<table>"), "not run" in matrices) == (2, False)
    assert [("MiniLM" in text or "SmolLM" in text, "mine.csv" in text) for text in headlines] == [(1, 0), (0, 1)]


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
