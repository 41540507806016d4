"""PyTorch, and its stacks: the packages that put it on each kind of device. framework.py explains the fields.

A run takes the first stack that fits the hardware. A stack's version takes the place of `{}` in its packages.
"""

from flopgrid.devices.device import Device
from flopgrid.devices.kind import Requirements
from flopgrid.devices.kinds import kind_of
from flopgrid.frameworks.framework import COMMON, LINUX, NVML, TRANSFORMERS, Framework, Stack
from flopgrid.model.computation import Computation
from flopgrid.model.precisions import NUMBERS, PRECISIONS

_PACKAGES = ("torch=={}", "keras", f"transformers=={TRANSFORMERS}; python_full_version >= '3.10'")
_COMPILER = ("g++", "python3-dev")  # for torch.compile
_NO_PLUGINS = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}  # Otherwise an installed TorchTPU would load libtpu.


def _fuses_attention(attention: Computation, device: Device) -> bool:
    """Say whether torch is sure to pick a fused kernel, by the rules of its `sdp_utils.cpp`.

    Off the CPU, only flash attention is sure to take grouped queries: in 16 bits, from capability 8, with no mask.
    """
    if kind_of(device.kind).traits.is_cpu:
        return True
    input_type = PRECISIONS[attention.precision].input
    if attention.query_heads == attention.key_heads:
        return input_type != "float64"
    queries, keys, key_width = attention.m, attention.n, attention.k
    # torch's `is_causal` suits only as many queries as keys. With fewer, the call passes a mask.
    has_mask = attention.window or (attention.causal and queries < keys)
    is_too_old = 0 < device.capability < 8  # Only an NVIDIA card has a capability.
    return NUMBERS[input_type].size == 2 and not has_mask and not is_too_old and key_width == attention.value_width


FRAMEWORK = Framework(
    name="torch",
    title="PyTorch",
    aliases=("pytorch",),
    rank=0,
    module="torch",
    idle_gb=0.6,
    colour="#D55E00",
    shape="circle",
    keras_backend="torch",
    fuses_attention=_fuses_attention,
    distributes=True,
    model_precisions=("fp64", "fp32", "tf32", "bf16", "fp16", "default"),
    stacks=(
        Stack(
            "torch-cpu", "cpu", _PACKAGES, "2.13.0", disk_gb=2, platforms=COMMON,
            variables=_NO_PLUGINS, torch_build="cpu", system=_COMPILER,
        ),
        Stack(
            "torch-cuda13", "cuda", (*_PACKAGES, NVML), "2.13.0", disk_gb=7, platforms=LINUX,
            needs=Requirements(driver=580, capability=(7.5, 12.1)),
            variables=_NO_PLUGINS, cuda=13, system=_COMPILER,
        ),
        # This is the last torch on the default index that is built with CUDA 12, and with kernels for the V100.
        # Its wheel for Arm is for the CPU alone.
        Stack(
            "torch-cuda12", "cuda", (*_PACKAGES, NVML), "2.10.0", disk_gb=9,
            needs=Requirements(driver=525, capability=(7.0, 12.1)),
            variables=_NO_PLUGINS, cuda=12, system=_COMPILER,
        ),
        Stack(
            "torch-tpu", "tpu", (*_PACKAGES, "torch-tpu==0.2.0", "libtpu==0.0.50"), "2.13.0", disk_gb=9,
            python=("3.12", "3.13"),
            needs=Requirements(generations=("v5e", "v5p", "v6e", "7x", "8i", "8t")),
            backend="torchtpu", plugin="torch_tpu", torch_build="cpu",
        ),
        Stack(
            "torch-xla", "tpu", (*_PACKAGES, "torch_xla[tpu]=={}"), "2.9.0", disk_gb=9,
            python=("3.11", "3.12"),  # its libtpu has no build for 3.13
            needs=Requirements(generations=("v2", "v3", "v4")),
            variables={"PJRT_DEVICE": "TPU"}, own_process=("default",),
            backend="torchxla", plugin="torch_xla", torch_build="cpu",
            system=("libpython3-dev",), base="debian:bookworm-slim",
        ),
        Stack(
            "torch-rocm", "rocm", _PACKAGES, "2.13.0", disk_gb=20,
            variables=_NO_PLUGINS, torch_build="rocm7.2", system=_COMPILER,
        ),
    ),
)  # fmt: skip
