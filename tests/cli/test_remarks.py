import pytest

from flopgrid.display.remarks import complain
from flopgrid.errors import UsageError


@pytest.mark.parametrize(
    ("error", "printed"),
    [
        (UsageError("go on with", next_command="flopgrid run --resume out"), "go on with: flopgrid run --resume out"),
        (UsageError("--resume needs no sizes. Leave them out"), "--resume needs no sizes. Leave them out."),
        (UsageError("there is nothing in runs/today"), "there is nothing in runs/today"),
        ("did you mean tf?", "did you mean tf?"),
    ],
)
def test_an_error_gets_a_full_stop_unless_that_would_be_copied(capsys, error, printed):
    complain(error)
    assert capsys.readouterr().err == f"flopgrid: {printed}\n"
