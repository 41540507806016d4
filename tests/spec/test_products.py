import json

import pytest

from flopgrid.errors import UsageError
from flopgrid.spec.load import load_spec
from flopgrid.workloads.programs.model_config import read_config

# The dimensions in Llama 3 8B's published config.json.
LLAMA = {
    "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32,
    "num_key_value_heads": 8, "hidden_act": "silu", "vocab_size": 128256, "model_type": "llama",
}  # fmt: skip


def total(programs, workload):
    (program,) = (program for program in programs if program.workload == workload)
    return program.step("fp32").total(lambda operation: operation.flops)


def config(tmp_path, settings):
    path = tmp_path / "config.json"
    path.write_text(json.dumps(settings))
    return path


def test_operations_of_a_published_config_with_grouped_queries_and_a_gated_mlp(tmp_path):
    batch, sequence = 2, 1024
    q_and_out, k_and_v, mlp = 2 * 4096 * 4096, 2 * 4096 * (8 * 128), 3 * 4096 * 14336
    weights = 32 * (q_and_out + k_and_v + mlp) + 4096 * 128256
    assert weights + 128256 * 4096 + 65 * 4096 == 8_030_261_248  # with embeddings and norms: its published size
    attention = 32 * 2 * sequence * 4096  # scores and context, for one token
    programs = read_config(config(tmp_path, LLAMA), batch, sequence)
    assert total(programs, "model-train") == 3 * 2 * (weights + attention) * batch * sequence
    assert total(programs, "model-decode") == 2 * (weights + attention) * batch
    assert {program.tokens for program in programs} == {batch * sequence, batch}


def test_gpt2s_own_key_names(tmp_path):
    gpt2 = {
        "n_embd": 768,
        "n_layer": 12,
        "n_head": 12,
        "n_inner": None,
        "vocab_size": 50257,
        "activation_function": "gelu_new",
    }
    assert total(read_config(config(tmp_path, gpt2), 1, 512), "model-train") == total(
        load_spec(workload="transformer").programs, "transformer"
    )


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({**LLAMA, "num_local_experts": 8}, "mixture of experts"),
        ({"vocab_size": 5}, "no hidden_size"),
        ({**LLAMA, "hidden_act": "silu."}, "is unknown"),
        ([1], "not a JSON object"),
    ],
)
def test_a_config_that_would_be_counted_wrongly_is_refused(tmp_path, settings, said):
    with pytest.raises(UsageError, match=said):
        read_config(config(tmp_path, settings), None, None)


def test_resnet50_has_its_53_convolutions_and_about_4_1_billion_multiplications():
    programs = load_spec(workload="resnet50-conv", batch=1).programs
    assert sum(part.count for part in programs[0].parts) == 53
    assert total(programs, "resnet50-conv") / 2 == pytest.approx(4.09e9, rel=0.005)
