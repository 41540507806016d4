"""The backend for PyTorch on a TPU from v5e on, through TorchTPU, a plugin that `import torch` loads."""

from __future__ import annotations

from importlib import metadata
from typing import Any

import torch

from flopgrid.model.messages import Description, Start
from flopgrid.model.outcomes import MissingError, one_line
from flopgrid.model.precisions import Precision

from .base import Backend, Tensor
from .torch_backend import TorchBackend


class TorchTpuBackend(TorchBackend):
    """Runs torch's calls on TorchTPU's "tpu" device."""

    name = "TorchTPU"
    precisions = ("fp32", "bf16", "fp16", "fp8", "default")
    # No mode waits to be asked for. Eager kernels are built at a lower optimisation level, so torch.compile may gain.
    on_request = ()

    def open(self) -> Any:
        try:
            device = torch.device("tpu")  # TorchTPU registers this name only if it finds one on the PCI bus
        except RuntimeError:
            raise MissingError("TorchTPU found no TPU, or is not installed") from None
        try:
            torch.zeros(1, device=device).cpu()  # libtpu starts at the first use
        except RuntimeError as error:
            raise MissingError(f"TorchTPU cannot open the TPU: {one_line(error)}") from error
        return device

    def describe(self) -> Description:
        library = f"TorchTPU {metadata.version('torch-tpu')}, libtpu {metadata.version('libtpu')}"
        return Description(str(torch.__version__), library, torch.tpu.get_device_name())

    def switch(self, precision: Precision) -> str:
        """Return the statement that gives this precision its full accuracy, which `Backend.set_precision` then runs.

        A TPU multiplies in bf16. By default TorchTPU makes one such pass for fp32 and fp16, and "highest" makes six.
        """
        return 'torch.set_float32_matmul_precision("highest")' if precision.name in ("fp32", "fp16") else ""

    def set_precision(self, precision: Precision) -> None:
        torch.set_float32_matmul_precision("medium")  # This is the default, of one pass.
        Backend.set_precision(self, precision)  # TorchBackend's does nothing off a GPU.

    def wait(self, result: Tensor) -> None:
        torch.accelerator.synchronize()


def create(config: Start) -> Backend:
    return TorchTpuBackend(config)
