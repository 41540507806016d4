"""Runs the scaling workloads in JAX, as one jitted `shard_map` over a mesh of devices.

A share is one device's operands: A and B for a product, or the one array that all_reduce adds.
"""

from __future__ import annotations

import importlib
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from flopgrid.model.messages import Prepare
from flopgrid.model.outcomes import MissingError
from flopgrid.model.precisions import PRECISIONS

from ...backends import jax_backend
from ...backends.base import Backend, Tensor
from .shares import OutputPart, Share, SpreadProgram, local_product

AXIS = "devices"  # This names the mesh's only axis.


def program(request: Prepare, devices: list[Any], kind: str) -> tuple[Any, Any]:
    """Return the jitted function and the sharding of its arguments. `kind` is the kind of device, such as "tpu".

    Each argument holds one operand of every device, one under the other, so it is split by rows.
    """
    mesh = Mesh(np.array(devices), (AXIS,))
    by_rows = PartitionSpec(AXIS)
    multiply = jax_backend.program(local_product(request), kind)

    def on_each(*share: Tensor) -> Tensor:
        result = multiply(*share) if len(share) == 2 else share[0]
        return result if request.kind == "data_parallel" else jax.lax.psum(result, AXIS)

    # Where the results are added, every device holds the whole sum.
    result_spec = by_rows if request.kind == "data_parallel" else PartitionSpec()
    # Before JAX 0.6.1, `shard_map` was experimental.
    module = jax if hasattr(jax, "shard_map") else importlib.import_module("jax.experimental.shard_map")
    mapped = module.shard_map(on_each, mesh=mesh, in_specs=by_rows, out_specs=result_spec)
    return jax.jit(mapped), NamedSharding(mesh, by_rows)


def spread(backend: Backend, request: Prepare, parts: list[Share]) -> SpreadProgram:
    """Place each device's share of the operands, from `parts`, and return the work ready to be timed."""
    devices = jax.local_devices(backend=backend.config.device)[: request.devices]
    if len(devices) < request.devices:
        raise MissingError(f"JAX sees {len(devices)} devices, and this needs {request.devices}")
    function, sharding = program(request, devices, backend.config.device)
    dtype = jax.numpy.dtype(PRECISIONS[request.precision].input)
    arguments = [jax.device_put(np.concatenate(blocks).astype(dtype), sharding) for blocks in zip(*parts)]  # noqa: B905
    jax.block_until_ready(arguments)

    def shards(result: Tensor) -> list[Any]:
        """Return the result's shards in the order of the devices."""
        return sorted(result.addressable_shards, key=lambda shard: devices.index(shard.device))

    def call() -> Tensor:
        result = function(*arguments)
        # Collectives that queue up on a CPU can deadlock its small thread pool.
        return result.block_until_ready() if backend.config.on_cpu else result

    return SpreadProgram(
        "jax.shard_map",
        call,
        backend.wait,
        peek=lambda result: backend.peek(shards(result)[-1].data),
        collect=lambda result: [OutputPart.of(backend, shard.data, shard.device) for shard in shards(result)],
    )
