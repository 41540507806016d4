"""What to rent."""

import json
import shlex
import subprocess

import pytest

import flopgrid as api
import made_up
from fitting import products as fitting
from flopgrid.analysis.advice.curve import SIXTEEN_BITS, Products
from flopgrid.analysis.advice.fitted import fitted
from flopgrid.cli import options
from flopgrid.cli.main import parse
from flopgrid.devices.catalogue import catalogue
from flopgrid.workloads.case import Case
from flopgrid.workloads.operation import Operation
from helpers import ROOT, flopgrid, rows
from made_up import CPU, H100, cell
from models.families import LLAMA_3_1_8B

PARAMETERS = 32 * (2 * 4096 * 4096 + 2 * 4096 * 1024 + 3 * 4096 * 14336) + 2 * 4096 * 128256
EMBEDDINGS = 4096 * 128256


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    untraced = {key: value for key, value in LLAMA_3_1_8B.items() if key != "model_type"}
    (tmp_path / "my model.json").write_text(json.dumps(untraced))


def advice(*sources, **settings):
    return api.advise(*sources, **({} if "shapes" in settings else {"model": "my model.json"}), **settings)


def h100(frame):
    (row,) = frame[frame["hardware"] == H100.name].itertuples()
    return row


def test_decoding_reads_every_weight_and_never_beats_the_bandwidth():
    row = h100(advice(task="decode", precision="bf16", sequence=8192))
    cache = 2 * 32 * 8 * 128 * 8192 * 2
    assert row.weights_gb == pytest.approx(2 * PARAMETERS / 1e9) == pytest.approx(16.1, abs=0.05)
    assert (row.cache_gb, row.optimizer_gb, row.fits, row.source) == (cache / 1e9, 0, True, "calibrated")
    least_s = (2 * (PARAMETERS - EMBEDDINGS) + cache) / 3350e9
    assert least_s <= row.low_s < row.seconds < min(row.high_s, 1.5 * least_s)
    assert least_s < row.products_s < row.seconds
    assert row.cost == pytest.approx(1e6 / row.tokens_per_s / 3600 * row.price_per_hour)


def test_training_with_adam_does_not_fit_one_80_gb_card():
    row = h100(advice(task="train", precision="bf16", batch=2, sequence=1024, recompute="off"))
    layer = 2 * (4096 + 4096) + 2 * (4096 + 1024) + 3 * (4096 + 14336)  # each product's input and output, for a token
    activations = 2 * 2048 * (32 * layer + 4096 + 128256)
    assert (row.gradients_gb, row.optimizer_gb) == pytest.approx((2 * PARAMETERS / 1e9, 12 * PARAMETERS / 1e9))
    assert row.total_gb == pytest.approx((16 * PARAMETERS + activations) / 1e9)
    assert (row.fits, row.devices) == (False, 2)


def test_every_device_has_a_time_or_a_reason_and_ranges_widen_where_no_data_is():
    frame = advice(task="prefill", precision="bf16,fp8").set_index(["name", "precision"])
    assert len(frame) == 2 * len(catalogue().device)
    assert (frame["seconds"].isna() == (frame["reason"] != "")).all()
    width = frame["high_s"] / frame["low_s"]
    assert width["H100", "bf16"] < 2 < min(width["MI300X", "bf16"], width["TPU v6e", "bf16"])
    assert [frame["source"][name, "bf16"] for name in ("H100", "H200")] == ["calibrated", "datasheet"]


@pytest.mark.parametrize(
    ("price", "said"), [(0.01, "cheapest that fits is L4:"), (0.35, "cheapest that fits is too close")]
)
def test_the_cheapest_is_named_only_if_it_is_clear(tmp_path, price, said):
    (tmp_path / "prices.csv").write_text(f"name,$/hr\nH100,3\nL4,{price}\n")
    frame = advice(prices="prices.csv")
    assert said in frame.attrs["verdicts"][0]
    assert "is H100:" in frame.attrs["verdicts"][1]
    assert frame["cost"].notna().sum() == 2


def test_it_says_what_it_assumed_and_its_command_is_one_that_make_takes():
    shown = flopgrid(
        "advise", "--model", "my model.json", "--batch", 4, "--sequence", 99, env={"FLOPGRID_MAKE": "1"}
    ).stdout
    assert all(words in " ".join(shown.split()) for words in ("example prices", "good current engine", "≈"))
    words = shlex.split(shown.splitlines()[-1])
    planned = subprocess.run([*words, "--dry-run"], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert all(flag in planned for flag in ("'--model=my model.json'", "--sequence=99", "--batch=4", "--hosts=ssh://"))


@pytest.mark.parametrize("is_column_major", [False, True])
def test_its_command_measures_the_products_that_it_estimated(tmp_path, is_column_major):
    (tmp_path / "blas.csv").write_text("m,n,k,transa,transb\n320,8,192,T,N")
    each = advice(shapes=tmp_path / "blas.csv", column_major=is_column_major, each=True)
    assert set(each["m"]) == {8 if is_column_major else 320}
    words = shlex.split(each.attrs["command"])
    _, args = parse(words[words.index("run") :])
    (program,) = options.spec_from(args).programs
    assert {part.operation.m for part in program.parts} == set(each["m"])


def test_the_users_own_runs_win_over_estimates(tmp_path):
    (tmp_path / "shapes.csv").write_text("m,n,k,layout,count\n8192,8192,8192,NT,2\n4096,8192,8192,NT,1")
    operation = Operation(precision="bf16", m=8192, n=8192, k=8192, layout="NT")
    slow = cell(gflops=300_000, case=Case("shapes", operation), device=H100)
    run = made_up.write(tmp_path / "run", [slow])
    each = [row for row in rows("advise", run, "--shapes", "shapes.csv", "--each") if row["hardware"] == H100.name]
    assert [(row["m"], row["source"]) for row in each] == [("8192", "measured"), ("4096", "calibrated")]
    assert [float(row["seconds"]) for row in each] == pytest.approx([slow.median_s, slow.median_s / 2], rel=0.03)
    assert h100(advice(run, shapes="shapes.csv")).source == "calibrated"


def test_a_cpu_is_calibrated_in_arithmetic_and_in_bandwidth(tmp_path):
    cells = [cell(gflops=100, size=2048), cell(gflops=20, case=made_up.MEMORY)]
    (tmp_path / "shapes.csv").write_text("m,n,k\n4096,2048,2048\n1,8192,8192")
    each = advice(made_up.write(tmp_path / "run", cells), shapes="shapes.csv", precision="fp32", each=True)
    own = each[each["hardware"] == CPU.hardware]["seconds"].tolist()
    assert own == pytest.approx([2 * 4096 * 2048**2 / 100e9, 4 * 8192**2 / 20e9], rel=0.12)


def on_the_cpu(run, shapes):
    (run.parent / "shapes.csv").write_text(shapes)
    frame = advice(run, shapes="shapes.csv", precision="fp32")
    (row,) = frame[frame["hardware"] == CPU.hardware].itertuples()
    return row


def thin(n=1024, **fields):
    """It reads its weights at 100 GB/s."""
    return cell(gflops=50, case=Case("shapes", Operation(m=1, n=n, k=1024)), **fields)


@pytest.mark.parametrize(
    ("n", "copies", "shapes", "source", "gbps"),
    [
        pytest.param(1024, 0, "m,n,k,count\n1,1024,1024,100", "calibrated", 20, id="in the cache"),
        pytest.param(1024, 0, "m,n,k,count\n1,2048,1024,100", "calibrated", 20, id="another product"),
        pytest.param(1024, 32, "m,n,k,count\n1,1024,1024,100", "measured", 100, id="copies in turn"),
        pytest.param(65536, 0, "m,n,k,count\n1,65536,1024,100", "measured", 100, id="larger than the cache"),
        pytest.param(1024, 0, "m,n,k\n1,1024,1024", "measured", 100, id="a mere list"),
    ],
)
def test_a_step_gets_no_time_from_weights_that_stayed_in_a_cpus_cache(tmp_path, n, copies, shapes, source, gbps):
    cells = [cell(gflops=1000, size=2048), cell(gflops=20, case=made_up.MEMORY), thin(n, copies_of_b=copies)]
    row = on_the_cpu(made_up.write(tmp_path / "run", cells), shapes)
    _, wide, deep, *count = map(int, shapes.split()[1].split(","))
    assert row.source == source
    assert row.seconds == pytest.approx(max([1, *count]) * 4 * wide * deep / gbps / 1e9, rel=0.05)


def test_the_range_allows_for_kernels_that_reach_half_the_bandwidth_until_one_is_measured(tmp_path):
    """A Zen 5 streamed 37 GB/s, and a decoding step read its weights at 18."""
    cells, shapes = [cell(gflops=350, size=2048), cell(gflops=37, case=made_up.MEMORY)], "m,n,k,count\n1,576,576,400"
    streamed = on_the_cpu(made_up.write(tmp_path / "a", cells), shapes)
    assert streamed.seconds < 400 * 4 * 576**2 / 18e9 < streamed.high_s
    thin_too = on_the_cpu(made_up.write(tmp_path / "b", [*cells, thin(copies_of_b=32)]), shapes)
    assert thin_too.high_s / thin_too.seconds < 0.6 * streamed.high_s / streamed.seconds


def test_a_cpu_with_nothing_else_has_a_reason_instead_of_a_time(tmp_path):
    run = made_up.write(tmp_path / "run", [thin()])
    assert "weights in the cache" in on_the_cpu(run, "m,n,k,count\n1,1024,1024,100").reason
    shown = " ".join(flopgrid("advise", run, "--shapes", "shapes.csv").stdout.split())
    assert "No time for EPYC, 2 cores: its products were timed" in shown


def test_thin_products_predict_only_their_like(tmp_path):
    run = made_up.write(tmp_path / "run", [thin(copies_of_b=32)])
    assert on_the_cpu(run, "m,n,k,count\n1,2048,1024,100").source == "calibrated"
    for tokens in (8, 512):
        assert "only thin products" in on_the_cpu(run, f"m,n,k,count\n{tokens},1024,1024,100").reason


def test_a_small_product_on_many_cores_says_nothing_of_the_bandwidth(tmp_path):
    cells = [cell(gflops=20_000, size=4096), cell(gflops=1000, size=512), cell(gflops=100, case=made_up.MEMORY)]
    row = on_the_cpu(made_up.write(tmp_path / "run", cells), "m,n,k\n1,8192,8192")
    assert row.seconds == pytest.approx(4 * 8192**2 / 100e9, rel=0.05)


@pytest.mark.parametrize(("gflops", "is_said"), [(700_000, False), (350_000, True)])
def test_a_card_far_below_its_kind_is_named(tmp_path, gflops, is_said):
    cells = [cell(name, speed, 8192, "bf16", H100) for name, speed in (("torch", gflops), ("tf", 100_000))]
    shown = " ".join(flopgrid("matrix", made_up.write(tmp_path / "run", cells)).stdout.split())
    assert "what this device should reach" in flopgrid("matrix", tmp_path / "run", "--verbose").stdout
    assert ("is far below" in shown) == is_said


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "either --model or --shapes"),
        (["--shapes", "x", "--task", "train"], "Leave it out"),
        (["--task", "trian"], "train?"),
        (["--model", "my model.json", "--task", "train", "--precision", "int4"], "use --task lora"),
        (["--model", "my model.json", "--output-tokens", "9"], "is for --task serve"),
        (["--model", "my model.json", "--task", "serve", "--recompute", "on"], "is for --task train or lora"),
        (["--model", "my model.json", "--cache-precision", "int4"], "is for weights"),
        (["--model", "my model.json", "--device-count", "0"], "--device-count"),
    ],
)
def test_a_question_that_makes_no_sense(words, said):
    assert said in flopgrid("advise", *words, code=2).stderr


def test_the_fit_finds_the_curve_that_made_the_times():
    curve = fitted().kernels["cuda"][SIXTEEN_BITS].curve
    made = [Operation(precision="bf16", m=m, n=n, k=n) for m in (1, 64, 512, 8192) for n in (128, 1024, 8192)]
    names = "NVIDIA L4", "NVIDIA H200", "NVIDIA A40", "NVIDIA B300"
    cards = [fitting.Times(catalogue().find(name), Products(made), None) for name in names]
    for card in cards:
        card.seconds = curve.seconds(card.load)
    assert vars(fitting.fit(cards)) == pytest.approx(vars(curve), rel=0.02)


def test_python_has_every_function(tmp_path):
    assert {"advise", "products", "history", "cost", "report", "run"} <= set(dir(api))
    assert api.products(model="my model.json", workload="model-decode")["count"].sum() == 32 * 8 + 1
    small = {"framework": "numpy", "precision": "fp32", "sizes": 64, "rounds": 3, "yardstick": False}
    run = api.run(runtime="current", out="run", quiet=True, platform="box", price=2, **small)
    assert api.cost(run)[["platform", "price_per_hour"]].values.tolist() == [["box", 2]]
    assert "What to rent" in api.report(run, out="page.html", model="my model.json").read_text()
