"""An input past a limit is refused by that limit, in little memory. `python -m selfcheck limits` times them."""

import resource

import pytest

from helpers import flopgrid
from selfcheck.limits import INPUTS


@pytest.mark.parametrize("name", INPUTS)
def test_an_input_past_a_limit(name, tmp_path):
    flag, content, said = INPUTS[name]
    (tmp_path / "input").write_bytes(content())

    def within_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (500 << 20, 500 << 20))

    assert said in flopgrid("products", flag, tmp_path / "input", code=2, preexec_fn=within_memory).stderr
