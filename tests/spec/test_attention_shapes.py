import pytest

from flopgrid.errors import UsageError
from flopgrid.spec.load import load_spec
from flopgrid.workloads.programs.shapes import read_shapes
from helpers import flopgrid, rows


def read(tmp_path, text):
    (tmp_path / "s.csv").write_text(text)
    return read_shapes(tmp_path / "s.csv")


def test_a_steps_listing_is_a_shapes_file_of_the_same_work(tmp_path):
    for workload in ("transformer", "decode"):
        (step,) = load_spec(workload=workload, batch=3).programs
        again = read(tmp_path, flopgrid("products", "--workload", workload, "--batch", 3, "--format", "csv").stdout)
        assert set(again.parts) == set(step.parts)


def test_batch_and_sequence_change_the_usual_shapes():
    listed = rows("products", "--workload", "attention", "--batch", 3, "--sequence", 77)
    assert {(row["batch"], row["n"]) for row in listed} == {("3", "77")}
    assert [(row["m"], row["backward"]) for row in listed] == [("77", "True"), *[("77", "False")] * 2, ("1", "False")]


def test_a_row_with_heads_is_attention_and_equal_work_is_one_part(tmp_path):
    text = "m,n,k,Query heads,KV heads,Causal,window,count\n1,900,64,8,2,TRUE,128,1\n1,128,64,8,2,,,2\n4,5,6,,,FALSE,,1"
    parts = read(tmp_path, text).parts
    assert [(it.operation.rules.size(it.operation), it.count, it.role) for it in parts] == [
        ("1x128x64 heads 8/2", 3, "attention"),
        ("4x5x6", 1, ""),
    ]


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ("8,8,8,6,4,,", "6 query heads cannot share 4"),
        ("8,8,8,6,0,,", "cannot share 0"),
        ("9,8,8,2,2,yes,", "M must be at most N"),
        ("9,8,8,2,2,,4", "M must be at most N"),
        ("8,8,8,,,yes,", "no query_heads"),
        ("8,8,8,2,2,maybe,", "maybe"),
    ],
)
def test_attention_that_cannot_be_is_refused(tmp_path, row, said):
    with pytest.raises(UsageError, match=said):
        read(tmp_path, f"m,n,k,query_heads,key_heads,causal,window\n{row}")
