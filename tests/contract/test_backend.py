"""What every backend must do, on any device. Each framework's tox environment runs this same file."""

import numpy as np
import pytest

from flopgrid.devices import limits
from flopgrid.frameworks import frameworks
from flopgrid.model.messages import Prepare
from flopgrid.model.precisions import PRECISIONS
from flopgrid.worker.operands import fingerprint, of_product
from plants import planted

SHAPE = {"m": 160, "n": 96, "k": 128}  # no two alike, and within every 8-bit kernel's rules
BLOCK_SCALED = ("mxfp8", "mxfp4", "nvfp4")
LACKS = {
    "numpy": {"bf16", "fp8", "int4", *BLOCK_SCALED},
    "cupy": {"fp8", "int8", "int4", *BLOCK_SCALED},
    "tf": {"fp8", "int4", *BLOCK_SCALED},
    "tftpu": {"fp8", "int4", *BLOCK_SCALED},
    "onnxruntime": {"bf16", "fp8", *BLOCK_SCALED},
    "openvino": {"fp64", "fp8", *BLOCK_SCALED},
    "torchtpu": {"int8", "int4", *BLOCK_SCALED},
    "torchxla": {"fp8", "int8", "int4", *BLOCK_SCALED},
}
# Rounding the output alone errs by this much, so a smaller error would mean a wider type than the label's.
LEAST_ERROR = {"fp32": 1e-8, "tf32": 1e-4, "bf16": 1e-3, "fp16": 1e-4, "fp8": 1e-3, "int4": 5e-4} | dict.fromkeys(
    BLOCK_SCALED, 5e-4
)


def came_later(worker, precision):
    """Whether this release of the framework is from before it had the precision, as far as flopgrid uses it."""
    backend, on_cpu = worker.plan.start.backend, worker.plan.start.on_cpu
    since = {("jax", name): (0, 8) for name in BLOCK_SCALED} | {("torch", name): (2, 10) for name in BLOCK_SCALED}
    since |= {("torch", "fp8"): (2, 8) if on_cpu else (), ("torch", "int4"): (2, 6) if on_cpu else (2, 5)}
    return worker.release < since.get((backend, precision), ())


def exists(worker, precision):
    plan, device = worker.plan, worker.plan.device
    if came_later(worker, precision):
        return False
    if plan.start.backend == "torch" and precision == "int8" and 0 < device.capability < 7.5:
        return False
    if plan.start.backend == "torch" and precision in BLOCK_SCALED:
        return limits.support(device, precision).arithmetic == "native" and not (
            precision == "mxfp4" and device.capability >= 11
        )
    if plan.start.backend == "openvino" and precision in ("bf16", "fp16"):
        # Which CPUs it does these on is its own affair, and the worker asks it.
        return worker.measure(precision=precision, m=2, n=2, k=2)["status"] != "unsupported"
    return precision not in LACKS.get(plan.start.backend, ())


def test_it_describes_itself(worker, framework):
    started = worker.started
    assert started.framework.version[0].isdigit()
    assert started.framework.library
    assert started.threads == worker.plan.threads
    assert any(name.startswith(frameworks()[framework].module) for name in started.packages)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_precision_is_right_or_refused_with_a_reason(worker, precision):
    if limits.support(worker.plan.device, precision).arithmetic == "absent":
        pytest.skip("the hardware lacks it, so no worker is asked")
    found = worker.measure(precision=precision, **SHAPE)
    if not exists(worker, precision):
        assert found["status"] == "unsupported"
        assert len(found["reason"]) > 15
        return
    assert found["status"] == "ok", found
    is_rounded = "given and returned as" not in found["types"]
    assert (
        LEAST_ERROR.get(precision, 0) * is_rounded <= found["rel_error"] <= PRECISIONS[precision].tolerance(SHAPE["k"])
    )
    assert min(found["samples"]) > 0


def test_every_framework_gets_these_same_operands(worker):
    expected = fingerprint(*of_product(Prepare(**SHAPE)))
    assert worker.measure(**SHAPE)["operands"] == expected
    assert worker.measure(**SHAPE, seed=1)["operands"] != expected


@pytest.mark.parametrize("precision", ["bf16", "fp16", "fp8", "int8", "int4", "mxfp4"])
def test_operands_that_are_gathered_in_their_own_type(worker, precision):
    if not exists(worker, precision) or limits.support(worker.plan.device, precision).arithmetic == "absent":
        pytest.skip(f"no {precision} here")
    found = worker.measure(precision=precision, m=272, n=288, k=256, layout="NT")
    assert found["status"] == "ok", found


@pytest.mark.parametrize("layout", ["NN", "NT", "TN", "TT"])
@pytest.mark.parametrize("batch", [1, 3])
def test_layouts_and_batches(worker, layout, batch):
    found = worker.measure(layout=layout, batch=batch, **SHAPE)
    assert found["status"] == "ok", found
    assert found["variant"].endswith(layout)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 1, 777), (35, 1, 3), (1, 300, 17)])
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_degenerate_shapes_are_right_or_refused(worker, shape, precision):
    found = worker.measure(precision=precision, **dict(zip("mnk", shape, strict=True)))
    may_refuse = precision == "int8" or not exists(worker, precision)
    assert found["status"] in (("ok", "unsupported") if may_refuse else ("ok",)), found


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16", "fp8", "int8"])
def test_error_grows_along_a_chain(worker, precision):
    if not exists(worker, precision) or limits.support(worker.plan.device, precision).arithmetic == "absent":
        pytest.skip(f"no {precision} here")
    one, nine = (worker.measure(precision=precision, m=64, n=64, k=64, depth=depth) for depth in (1, 9))
    if worker.plan.framework.is_engine:
        assert nine["status"] == "unsupported", nine
        return
    assert nine["status"] == "ok", nine
    assert nine["rel_error"] > 1.5 * one["rel_error"]


@pytest.mark.parametrize("kind", ["memory", "to_device", "from_device"])
def test_bandwidth(worker, kind):
    found = worker.measure(kind=kind, m=512, n=256)
    is_lacking = kind == "memory" and worker.plan.framework.is_engine
    assert found["status"] == ("unsupported" if is_lacking else "ok"), found


def mlp_first_loss(batch):
    """The MLP's forward pass written out, from the seeds that its weights and data are defined by."""
    random = np.random.default_rng([0, 4])
    labels = random.integers(10, size=batch)
    patterns = np.stack([np.random.default_rng([0, 5, y]).standard_normal(784, np.float32) for y in labels])
    x = (patterns + random.standard_normal((batch, 784), np.float32)) / np.sqrt(2)
    for index, shape in enumerate([(784, 512), (512, 512), (512, 10)]):
        x = x @ np.random.default_rng([0, 3, index]).standard_normal(shape, np.float32) / np.sqrt(shape[0])
        x = np.maximum(x, 0) if index < 2 else x
    log_p = x - np.log(np.exp(x).sum(axis=1, keepdims=True))
    return -((0.9 * np.eye(10)[labels] + 0.01) * log_p).sum(axis=1).mean()


def test_a_model_learns_and_its_operations_are_counted(worker):
    if not worker.plan.framework.keras_backend or worker.plan.start.backend == "torchxla":
        pytest.skip("it has no training")
    found = worker.measure(kind="train", model="mlp", batch=16)
    assert found["status"] == "ok", found
    assert found["learning"].last_loss < 0.95 * found["learning"].first_loss
    # Forward and two backward products for each layer, but the first needs no gradient for its input.
    assert found["flops"] == 16 * 2 * (2 * 784 * 512 + 3 * 512 * 512 + 3 * 512 * 10)
    assert found["learning"].first_loss == pytest.approx(mlp_first_loss(16), rel=1e-4)

    stuck = worker.measure(kind="train", model="mlp", batch=16, learning_rate=0.0)
    assert stuck["status"] == "wrong_result"
    assert "does not learn" in stuck["reason"]


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
@pytest.mark.parametrize("shape", [SHAPE, {**SHAPE, "m": 24}], ids=["square", "thin"])
def test_every_alternative_is_right_and_has_a_line_of_its_own(worker, precision, shape):
    if not exists(worker, precision) or limits.support(worker.plan.device, precision).arithmetic == "absent":
        pytest.skip(f"no {precision} here")
    plain = worker.measure(precision=precision, **shape)
    assert "+" not in plain["variant"]
    assert len({plain["call"], *plain["alternatives"].values()}) == len(plain["alternatives"]) + 1 <= 4
    for variant, line in plain["alternatives"].items():
        found = worker.measure(precision=precision, variant=variant, **shape)
        assert (found["status"], found.get("call")) == ("ok", line), found


@pytest.mark.parametrize(
    ("precision", "layout", "calls"),
    [
        ("fp32", "", {"torch": "a @ b", "tf": "tf.matmul(a, b)", "jax": "a @ b", "numpy": "a @ b"}),
        ("fp32", "NT", {"torch": "F.linear(a, w)", "tf": "tf.matmul(a, w, transpose_b=True)", "numpy": "a @ w.T"}),
        ("bf16", "", {"torch": "a @ b", "tf": "tf.matmul(a, b)", "jax": "a @ b"}),
        ("int8", "", {"torch": "torch._int_mm(a, b)", "tf": "tf.matmul(a, b, output_type=tf.int32)"}),
    ],
)
def test_the_plain_call_is_what_a_user_or_a_model_writes(worker, framework, precision, layout, calls):
    if framework not in calls or not worker.plan.start.on_cpu:
        pytest.skip("it has another")
    assert worker.measure(precision=precision, layout=layout, **SHAPE)["call"] == calls[framework]


@pytest.mark.parametrize("kind", ["data_parallel", "sharded", "all_reduce"])
def test_scaling_over_two_devices(start, framework, device, kind):
    if not frameworks()[framework].distributes or (device.kind != "cpu" and device.count < 2):
        pytest.skip("it needs a framework that distributes, and two devices")
    worker = start(workloads=("sharded",))
    found = worker.measure(kind=kind, devices=2, **SHAPE)
    assert found["status"] == ("unsupported" if (framework, device.kind) == ("torch", "tpu") else "ok"), found


def test_a_planted_wrong_block_is_caught(start):
    found = start(env=planted("block")).measure(**SHAPE)
    assert found["status"] == "wrong_result", found


@pytest.mark.parametrize("precision", BLOCK_SCALED)
@pytest.mark.parametrize(("layout", "batch"), [("TN", 1), ("TT", 3)])
def test_scales_follow_their_operand_into_any_layout(start, framework, precision, layout, batch):
    if framework != "jax":
        pytest.skip("it has these in one layout at most")
    found = start().measure(precision=precision, layout=layout, batch=batch, **SHAPE)
    assert found["status"] == ("ok" if exists(start(), precision) else "unsupported"), found


@pytest.mark.parametrize("fault", ["ignores-scales", "swaps-scales"])
def test_a_kernel_that_misreads_its_scales_is_caught(start, framework, fault):
    if framework in ("numpy", "cupy", "tf"):
        pytest.skip("it has no scales")
    precisions = ("int4", *BLOCK_SCALED) if framework == "jax" else ("int4",)
    worker = start(env=planted(fault))
    for precision in (name for name in precisions if exists(worker, name)):
        found = worker.measure(precision=precision, m=256, n=256, k=1024, layout="NN" if framework == "jax" else "NT")
        assert found["status"] == "wrong_result", (precision, found)


def test_a_users_function_gets_this_frameworks_arrays_and_its_referee(start):
    worker = start(function="cheats.py:honest_unless_small")
    if worker.plan.framework.is_engine:
        assert "B is a constant" in worker.measure(**SHAPE)["reason"]
        return
    for layout in ("NN", "TT"):
        found = worker.measure(**SHAPE, layout=layout)
        assert (found["status"], found.get("variant")) == ("ok", f"function, {layout}"), found
    assert "relative error" in worker.measure(m=32, n=32, k=32)["reason"]


def test_a_function_cannot_finish_its_work_when_its_result_is_read(start, framework):
    if framework not in ("torch", "tf", "jax"):
        pytest.skip("its arrays take no attributes")
    assert "of its own" in start(function="cheats.py:finishes_when_read").measure(m=32, n=32, k=32)["reason"]


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8", "int4"])
def test_a_product_is_right_on_copies_of_its_weights(worker, precision):
    if not worker.plan.start.on_cpu:
        pytest.skip("an accelerator has copies in every test")
    alone = worker.measure(precision=precision, **SHAPE)
    in_turn = worker.measure(precision=precision, copies_of_b=5, **SHAPE)
    assert in_turn["status"] == alone["status"] == ("ok" if exists(worker, precision) else "unsupported")
    assert in_turn.get("operands") == alone.get("operands")
