import re
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flopgrid.errors import UsageError
from flopgrid.spec.cases import planned_cases
from flopgrid.spec.keys import KEYS, Spec
from flopgrid.spec.load import load_spec
from flopgrid.workloads.programs.models import tracing
from flopgrid.workloads.workload import Target

EXAMPLE = """precisions = ["fp32", "bf16"]
sizes = [512, 1024, "2048x64x2048"]

[[contender]]
name = "one-thread"
framework = "torch"
threads = 1

[[contender]]
name = "all-threads"
framework = "torch"
"""


def saved(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "spec.toml"
    path.write_bytes(text.encode(encoding))
    return path


def test_usual_spellings():
    spec = load_spec(
        framework="TensorFlow, pytorch",
        device="GPU:1, cuda:0",
        precision="float16,FP32, half",
        sizes="1024×1024×512, 64 x 32 X 16 8",
    )
    assert [c.framework for c in spec.contenders] == ["tf", "torch"]
    assert spec.devices == ("cuda:1", "cuda")
    assert spec.precisions == ("fp16", "fp32")
    assert spec.sizes == ((1024, 1024, 512), (64, 32, 16), (8, 8, 8))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_spec_however_it_was_saved(tmp_path, encoding, newline):
    spec = load_spec(saved(tmp_path, EXAMPLE.replace("\n", newline), encoding))
    assert [(c.name, c.threads) for c in spec.contenders] == [("one-thread", 1), ("all-threads", None)]
    assert spec.sizes[-1] == (2048, 64, 2048)


def test_flags_override_a_file_and_keep_its_contenders(tmp_path):
    spec = load_spec(saved(tmp_path, EXAMPLE), sizes="64", framework="torch,jax==0.9.0")
    assert spec.sizes == ((64, 64, 64),)
    assert [(c.name, c.version) for c in spec.contenders] == [
        ("one-thread", None),
        ("all-threads", None),
        ("jax==0.9.0", "0.9.0"),
    ]


def test_several_modes_or_thread_counts_make_contenders():
    spec = load_spec(framework="tf", mode="eager,xla", threads="1,2")
    assert [c.name for c in spec.contenders] == ["tf eager 1t", "tf eager 2t", "tf xla 1t", "tf xla 2t"]


def test_the_default_spec_is_the_matrix_with_a_roof_and_a_short_curve():
    assert load_spec("default") == load_spec() == Spec(workloads=("matmul", "memory"), extras=True)
    assert load_spec(precision="bf16") == Spec(precisions=("bf16",))
    for target, curve in ((Target(), {128, 256, 512}), (Target(is_cpu=False, side=8192), set())):
        assert {its.case.operation.m for its in planned_cases(load_spec(), target) if its.on_curve} == curve
    assert load_spec("quick").budget < Spec().budget < load_spec("full").budget


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"framework": "tensorflw"}, "Did you mean tf? The choices are torch, tf, jax, numpy, cupy"),
        ({"precision": "bf61"}, "Did you mean bf16?"),
        ({"framework": "jax>=0.9"}, "one exact version"),
        ({"framework": "jax==0.9 --index-url=x"}, "unknown framework"),
        ({"framework": ","}, "the list is empty"),
        ({"sizes": "1,024"}, "Write 1024, not 1,024"),
        ({"sizes": "512x512"}, "MxNxK"),
        ({"sizes": "0"}, "from 1 to 16,777,216"),
        ({"sizes": "9999999"}, "at most 2^40 elements"),
        ({"sizes": ",".join(map(str, range(1000, 5000)))}, "more than 100,000 cells"),
        ({"device": "cpu:1"}, "only an accelerator"),
        ({"device": "cuda:3-1"}, "Write cuda:1-3"),
        ({"device": "cuda:1-"}, "names no card"),
        ({"device": "tpu:every"}, "tpu:0-3 or tpu:all"),
        ({"timeout": "0"}, "above 0"),
        ({"margin": "5"}, "5% or 0.05"),
        ({"workload": "chain", "sizes": "8x8x4"}, "needs N = K"),
    ],
)
def test_bad_options_name_the_cause_and_the_fix(options, said):
    with pytest.raises(UsageError, match=re.escape(said)):
        load_spec(**options)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("precisons = []", "Did you mean precisions?"),
        ("sizes = [512x512x8]", "Text goes in quotes"),
        ("precisions = [“fp32”]", "curly quotes"),
        ("[[contender]]\nname = 'a'", "needs a framework"),
        ("[[contender]]\nframework = 'jax'\nthread = 1", "Did you mean threads?"),
        ("[[contender]]\nframework = 'jax'\n" * 2, "2 contenders are called 'jax'"),
        ('[[contender]]\nframework = "jax"\nname = "a\\u001b[2J"', "one line of text"),
    ],
)
def test_bad_files_likewise(tmp_path, text, said):
    with pytest.raises(UsageError, match=re.escape(said)):
        load_spec(saved(tmp_path, text))


ATOMS = st.one_of(
    st.text(max_size=12), st.integers(), st.floats(), st.booleans(), st.sampled_from(["8x8x8", "tf", "2m"])
)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    st.sampled_from(list(KEYS)),
    st.one_of(
        ATOMS, st.lists(ATOMS, max_size=3), st.dictionaries(st.sampled_from(["framework", "env", "name"]), ATOMS)
    ),
)
def test_any_value_gives_a_spec_or_a_usage_error(key, value):
    no_such_model = UsageError("there is no such model")  # Random text must not be looked up on the hub.
    try:
        with mock.patch.object(tracing, "fetched_config", side_effect=no_such_model):
            assert len(load_spec(**{key: value}).hash) == 12
    except UsageError as error:
        assert str(error)
