"""Traces that the real profiler wrote, against torch's own count of the same step."""

import pytest

from flopgrid.workloads.programs.shapes import read_shapes


@pytest.fixture
def torch(framework):
    if framework != "torch":
        pytest.skip("only torch has this profiler")
    import torch

    return torch


def traced(torch, step, path):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as profile:
        step()
    profile.export_chrome_trace(str(path))
    return read_shapes(path)


@pytest.mark.parametrize("autocast", [False, True])
def test_a_training_step_has_the_operations_that_torch_counts(torch, tmp_path, autocast):
    from torch.utils.flop_counter import FlopCounterMode

    nn = torch.nn
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, stride=2, padding=1),
        nn.Conv2d(8, 6, (1, 3), dilation=2),
        nn.ConvTranspose2d(6, 4, 2, stride=2),
        nn.Flatten(2),
        nn.Linear(128, 24),
    )

    def step():
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            found = model(torch.ones(2, 3, 16, 16))
            loss = (found @ found.mT).sum()
        loss.backward()

    with FlopCounterMode(display=False) as counter:
        step()
    program = traced(torch, step, tmp_path / "trace.json.gz")
    assert sum(part.flops for part in program.parts) == counter.get_total_flops()
    assert {part.operation.precision for part in program.parts} == {"bf16" if autocast else "fp32"}


def test_fused_attention_is_two_products_forward_and_four_back(torch, tmp_path):
    queries, keys = torch.ones(2, 6, 10, 16, requires_grad=True), torch.ones(2, 2, 24, 16, requires_grad=True)

    def step():
        torch.nn.functional.scaled_dot_product_attention(queries, keys, keys, enable_gqa=True).sum().backward()

    parts = traced(torch, step, tmp_path / "trace.json").parts
    assert sum(part.flops for part in parts if part.role == "attention") == 6 * 2 * (2 * 6 * 10) * 24 * 16
