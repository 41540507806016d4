"""Decides which environment variables are set for a worker, and which it may not inherit from this process."""

from __future__ import annotations

import os

from flopgrid.runtimes.base import WorkerPlan

_THREADS = (
    "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "BLIS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS",
    "TF_NUM_INTRAOP_THREADS", "PJRT_NPROC",
)  # fmt: skip
# Variables with these prefixes are not inherited: one stray variable changes a precision or favours a framework.
_CLEARED = (
    "ACL_", "ATEN_", "BLIS_", "CUBLAS", "CUDA_LAUNCH_BLOCKING", "CUDNN_", "CUPY_", "DNNL_", "GLIBC_TUNABLES", "GOMP_",
    "GOTO_", "HIPBLASLT_", "JAX_", "KERAS_", "KMP_", "LIBTPU_INIT_ARGS", "MALLOC_", "MKL_", "NPY_", "NVIDIA_TF32_",
    "OMP_", "ONEDNN_", "OPENBLAS_", "PJRT_", "PYTHONMALLOC", "PYTORCH_", "TF_", "TORCH", "TPU_LOAD_LIBRARY", "VECLIB_",
    "XLA_",
)  # fmt: skip
# These may change speed too, but a machine may need them in order to work at all. They are recorded instead.
_KEPT = ("LD_LIBRARY_PATH", "LD_PRELOAD", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "HSA_OVERRIDE_GFX_VERSION")
_TERRAFORM = ("TF_CLI_", "TF_LOG", "TF_PLUGIN_", "TF_TOKEN_", "TF_VAR_")  # These begin like TensorFlow's, but are not.
_LOGGING = "TF_CPP_"  # Importing JAX or TensorFlow sets one, and none changes a speed.


def _for_threads(plan: WorkerPlan) -> dict[str, str]:
    """Return the variables that tell a worker which CPUs it may use and, if it is pinned, how many threads."""
    limits = {}
    cpu = plan.device.cpu
    if cpu:
        # Affinity is the one limit that every framework obeys. Under a mere quota, the kernel may place the threads.
        on_own_cores = plan.pinned and plan.kind.traits.is_cpu and not (cpu.quota and cpu.quota < cpu.cores)
        allowed_cpus = cpu.cpus[: plan.threads] if on_own_cores else cpu.cpus
        limits["FLOPGRID_CPUS"] = " ".join(map(str, allowed_cpus))
    if plan.pinned:
        limits.update(dict.fromkeys(_THREADS, str(plan.threads)))
    return limits


def variables(plan: WorkerPlan, container: bool = False) -> dict[str, str]:
    """Return all the variables that are set for this worker. The contender's own come last, and win."""
    common = {
        "FLOPGRID_FRAMEWORK": plan.framework.name,
        "KERAS_BACKEND": plan.framework.keras_backend or plan.framework.name,
        "KERAS_HOME": "/dev/null",  # the user's keras.json is neither read nor written
        **_for_threads(plan),
    }
    count = plan.device.count if plan.stack.opens_all_devices else plan.devices
    for_device = plan.kind.variables(plan.device, count, container)
    return {**common, **plan.stack.variables, **for_device, **plan.contender.env}


def kept() -> dict[str, str]:
    """Return the variables of this process that may change a speed, but that workers inherit all the same."""
    return {name: os.environ[name] for name in _KEPT if name in os.environ}


def cleared() -> list[str]:
    """Return the names of this process's variables that no worker may inherit."""
    return sorted(
        name
        for name in os.environ
        if name.startswith(_CLEARED) and not name.startswith((*_KEPT, *_TERRAFORM, _LOGGING))
    )


def withheld(plan: WorkerPlan) -> list[str]:
    """Return the cleared variables, but for those that the worker is given anyway with the same value."""
    given = variables(plan)
    return [name for name in cleared() if given.get(name) != os.environ[name]]


def inherited() -> dict[str, str]:
    """Return the variables of this process that a worker inherits."""
    dropped = {*cleared(), "FLOPGRID_PLANT"}
    return {name: value for name, value in os.environ.items() if name not in dropped}


def inherited_by_another_python() -> dict[str, str]:
    """Return the inherited variables, without those that lead a Python to this one's packages."""
    return {name: value for name, value in inherited().items() if name not in ("PYTHONPATH", "PYTHONHOME")}
