from dataclasses import replace

import pytest

import flopgrid as api
import made_up
from flopgrid.cli.main import parser_of
from flopgrid.spec.keys import Spec
from flopgrid.workloads.case import Case
from flopgrid.workloads.operation import Operation
from helpers import flopgrid, rows
from made_up import CPU, H100, ZEN3, cell

LATER = "2026-06-01T00:00:00.000Z"


def entries(folder, **options):
    return {row.contender: row for row in api.matrix(folder, **options).itertuples()}


def test_an_entry_has_the_devices_size_or_the_size_asked_for_or_the_reason(tmp_path):
    made_up.write(
        tmp_path,
        [
            cell("torch", 50, 256, stage="curve"),
            cell("torch", 90, 512, stage="curve"),
            cell("torch", 80),
            cell("tf", 1, 256, matrix_size=1024),
            cell("jax", 60, 256, stage="curve"),
            cell("jax", "too_slow"),
            cell("numpy", "unsupported"),
        ],
    )
    best, printed = entries(tmp_path), flopgrid("matrix", tmp_path).stdout
    assert (best["torch"].m, round(best["torch"].gflops), best["jax"].status) == (1024, 80, "too_slow")
    assert (best["tf"].m, best["tf"].matrix_size) == (256, 1024)
    assert (printed.count("1024"), printed.count("@256")) == (1, 1)
    assert (best["numpy"].status, best["numpy"].reason) == ("unsupported", "because it is unsupported")
    at_256 = entries(tmp_path, sizes=256)
    assert [round(at_256[name].gflops) for name in ("torch", "jax")] == [50, 60]
    with pytest.raises(api.FlopgridError, match="The sizes here: 256, 512, 1024"):
        api.matrix(tmp_path, sizes=99)


def test_the_newest_measurement_counts_but_not_trying_hides_nothing(tmp_path):
    made_up.write(
        tmp_path / "a-new",
        [cell("torch", 70, time=LATER), cell("jax", "too_slow", time=LATER), cell("tf", "wrong_result", time=LATER)],
    )
    made_up.write(tmp_path / "b-old", [cell(name, 100) for name in ("torch", "jax", "tf")])
    best = entries(tmp_path)
    assert (round(best["torch"].gflops), round(best["jax"].gflops), best["tf"].status) == (70, 100, "wrong_result")


def test_a_named_size_has_its_own_rows_unless_it_is_the_matrixs_own(tmp_path):
    made_up.write(tmp_path / "plain", [cell("torch", 100), cell("jax", 100)])
    named = [cell("torch", 300, 64, time=LATER), cell("jax", 70, time=LATER, matrix_size=0)]
    found = api.matrix(made_up.write(tmp_path / "named", named).parent)
    assert {(row.contender, row.m, round(row.gflops, -1)) for row in found.itertuples()} == {
        ("torch", 1024, 100), ("jax", 1024, 70), ("torch", 64, 300),
    }  # fmt: skip
    assert flopgrid("matrix", tmp_path).stdout.count("GFLOP/s at size") == 2


def test_devices_of_different_sizes_share_a_table_that_says_each_ones(tmp_path):
    made_up.write(tmp_path, [cell(), cell(gflops=7e5, size=8192, device=H100, matrix_size=8192)])
    header = flopgrid("matrix", tmp_path, "--format", "md", "--verbose").stdout.splitlines()[2]
    assert ("2 cores, at size 1024" in header, "HBM3, at size 8192" in header) == (True, True)


def test_different_hardware_or_settings_are_never_merged(tmp_path):
    other = replace(CPU, cpu=replace(ZEN3, core="Zen 4"))
    made_up.write(tmp_path / "a", [cell(), cell(device=other), cell(device=H100)], devices=(CPU, other, H100))
    made_up.write(tmp_path / "b", [cell(time=LATER)], spec=Spec(threads=1, tuning=False))
    found = api.matrix(tmp_path)
    assert found["hardware"].nunique() == 3
    assert found["contender"].tolist() == ["torch"] * 3 + ["torch 1t"]


@pytest.mark.parametrize(
    ("rival", "wins"),
    [
        (cell("jax", 90), True),
        (cell("jax", 99), False),  # inside the margin
        (cell("jax", 93, noise=0.2), False),  # lost in the noise
        (cell("jax", 80, race="another"), False),  # the machine may have drifted that much
        (cell("jax", 40, race="another"), True),
        (cell("jax", 10, size=512), False),  # other work
        (cell("jax", 10, tuned=True), False),  # another kind of call
        (cell("jax", 10, stage="partial"), False),
        (cell("jax", "unsupported"), False),  # nobody to beat
    ],
)
def test_a_winner_is_marked_only_where_there_is_one(tmp_path, rival, wins):
    made_up.write(tmp_path, [cell("torch", 100), rival])
    assert api.matrix(tmp_path)["winner"].tolist() == [wins, False]


def test_share_of_peak_intensity_and_bound(tmp_path):
    thin, copy = Case("matmul", Operation(m=4096, n=1, k=4096)), made_up.MEMORY
    made_up.write(
        tmp_path,
        [
            cell(gflops=96),
            cell(gflops=5, case=thin),
            cell(gflops=10, size=32, empty_call_s=5e-6),
            cell(gflops=20, case=copy),
        ],
    )
    cells = api.load(tmp_path)
    assert cells["bound"].tolist() == ["compute", "memory", "overhead", "memory"]
    assert cells["share_of_peak"][0] == pytest.approx(96 / (2 * 3.0 * 32), rel=0.01)
    assert cells["intensity"][0] == pytest.approx(2 * 1024 / 12)
    assert cells["gbps"][3] == pytest.approx(20, rel=0.01)


def test_speed_per_watt_says_when_the_power_is_only_rated(tmp_path):
    made_up.write(
        tmp_path, [cell("torch", 7000, device=H100, watts=350.0, price=2.0), cell("jax", 7000, device=H100), cell("tf")]
    )
    per_watt = entries(tmp_path, metric="watt")
    assert [(round(per_watt[name].value), per_watt[name].basis) for name in ("torch", "jax")] == [
        (20, ""),
        (10, "rated power"),
    ]
    assert per_watt["tf"].value != per_watt["tf"].value
    assert entries(tmp_path, metric="dollar")["torch"].value == pytest.approx(3500, rel=0.01)


def test_scaling_efficiency(tmp_path):
    made_up.write(
        tmp_path,
        [cell(gflops=speed, device=H100, case=made_up.sharded(count)) for count, speed in ((1, 1000), (4, 3000))],
    )
    assert api.load(tmp_path)["scaling_efficiency"].tolist() == pytest.approx([1, 0.75], rel=0.01)


def test_it_shows_only_the_frameworks_and_precisions_asked_for_and_judges_among_those(tmp_path):
    speeds = {"torch": 100, "tf": 50, "jax": 200}
    made_up.write(tmp_path, [cell(name, x, precision=p) for name, x in speeds.items() for p in ("fp32", "bf16")])
    found = rows("matrix", tmp_path, "--framework", "pytorch,tensorflow", "--precision", "bfloat16")
    assert [(row["contender"], row["precision"], row["winner"]) for row in found] == [
        ("torch", "bf16", "True"), ("tf", "bf16", "False"),
    ]  # fmt: skip
    assert "Did you mean jax?" in flopgrid("matrix", tmp_path, "--framework", "jaxx", code=2).stderr
    assert "here: fp32, bf16" in flopgrid("matrix", tmp_path, "--precision", "int8", code=2).stderr


def test_the_function_takes_what_the_command_takes(tmp_path):
    made_up.write(tmp_path / "run", [cell("torch", 100), cell("jax", 100), cell("jax", 5, device=H100)])
    (tmp_path / "prices.toml").write_text("cpu = 0.5")
    (tmp_path / "own.toml").write_text(f'[[device]]\nnames = ["{H100.name}"]\ntflops = {{ fp32 = 0.01 }}\nsource = "x"')
    options = {"framework": "jax", "precision": "fp32", "sizes": 1024, "metric": "dollar"}
    options |= {"prices": tmp_path / "prices.toml", "hardware": tmp_path / "own.toml"}
    flags = {flag for action in parser_of("matrix")[1]._actions for flag in action.option_strings[-1:]}
    assert flags - {f"--{name}" for name in options} == {"--help", "--format", "--verbose"}
    found = api.matrix(tmp_path / "run", **options)
    printed = rows("matrix", tmp_path / "run", *(f"--{name}={value}" for name, value in options.items()))
    assert found["value"][0] == float(printed[0]["value"]) == pytest.approx(200, rel=0.01)
    assert found["share_of_peak"][1] == float(printed[1]["share_of_peak"]) == pytest.approx(0.5, rel=0.01)
    assert api.matrix(tmp_path / "run")["share_of_peak"].iloc[-1] < 0.01
