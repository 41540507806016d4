import pytest

from helpers import flopgrid, rows

PATTERN = "{platform}/{workload}_{framework}.csv"


def imported(tmp_path, logs, *words, code=0):
    for platform, text in logs.items():
        (tmp_path / "logs" / platform).mkdir(parents=True, exist_ok=True)
        (tmp_path / "logs" / platform / "my_net_tensorflow.csv").write_bytes(text.encode())
    (tmp_path / "prices.csv").write_text("platform,usd_per_hour\ngpu,2\ncpu,0.25\n")
    return flopgrid("import", tmp_path / "logs", "--pattern", PATTERN, "--out", tmp_path / "run", *words, code=code)


def cost(tmp_path):
    return {
        row["platform"]: row
        for row in rows("cost", tmp_path / "run", "--prices", tmp_path / "prices.csv", "--baseline", "gpu")
    }


def test_time_and_cost_against_a_baseline(tmp_path):
    imported(
        tmp_path,
        {
            "gpu": "epoch,elapsed\n0,4\n1,2\n",
            "cpu": "\ufeffMy run\r\n\r\nEpoch;Elapsed (s)\r\n0;12,5\r\n;\r\n1;11,5\r\n",
        },
    )
    cpu = cost(tmp_path)["cpu"]
    assert (cpu["workload"], cpu["framework"], cpu["imported"], cpu["cheapest"]) == ("my_net", "tf", "True", "True")
    assert [float(cpu[key]) for key in ("seconds", "relative_time", "relative_cost")] == pytest.approx([12, 4, 0.5])
    assert "imported" in flopgrid("matrix", tmp_path / "run").stdout


def test_unequal_epoch_counts_are_not_compared_silently(tmp_path):
    assert "2 to 3 epochs" in imported(tmp_path, {"gpu": "elapsed\n4\n2\n", "cpu": "elapsed\n9\n3\n3\n"}).stderr
    cpu = cost(tmp_path)["cpu"]
    assert (float(cpu["relative_time"]), cpu["note"]) == (2, "first 2 of 3 epochs")


def test_a_running_total_is_not_taken_for_epochs(tmp_path):
    logs = {"gpu": "secs\n5\n8\n11\n14\n"}
    assert "--cumulative" in imported(tmp_path, logs, "--column", "secs", code=2).stderr
    imported(tmp_path, logs, "--column", "secs", "--cumulative")
    assert float(cost(tmp_path)["gpu"]["seconds"]) == 3.5


@pytest.mark.parametrize(
    ("text", "said"),
    [("time\n1\n", "no header row with elapsed"), ("a,elapsed\n1,\n", "line 2"), ("elapsed\n0\n", "no time")],
)
def test_a_bad_log_is_named_and_nothing_is_written(tmp_path, text, said):
    error = imported(tmp_path, {"gpu": text}, code=2).stderr
    assert said in error
    assert "my_net_tensorflow.csv" in error
    assert not (tmp_path / "run").exists()
