"""Runs the scaling workloads in TensorFlow, with a strategy of tf.distribute.

A share is one device's operands: A and B for a product, or the one array that all_reduce adds.
"""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from flopgrid.model.messages import Prepare
from flopgrid.model.outcomes import MissingError
from flopgrid.model.precisions import PRECISIONS

from ...backends import tf_backend
from ...backends.base import Tensor
from .shares import OutputPart, Share, SpreadProgram, local_product


def _strategy(backend: Any, count: int) -> Any:
    """Return a strategy over the first `count` devices of the backend's kind, or raise MissingError."""
    kind = tf.DeviceSpec.from_string(backend.device).device_type
    devices = tf.config.list_logical_devices(kind)[:count]
    if len(devices) < count:
        raise MissingError(f"TensorFlow sees {len(devices)} devices, and this needs {count}")
    if kind == "TPU":
        assignment = tf.tpu.experimental.DeviceAssignment.build(backend.topology, num_replicas=count)
        return tf.distribute.TPUStrategy(backend.resolver, experimental_device_assignment=assignment)
    reduction = tf.distribute.ReductionToOneDevice() if kind == "CPU" else None  # The default is NCCL.
    return tf.distribute.MirroredStrategy([device.name for device in devices], cross_device_ops=reduction)


def spread(backend: Any, request: Prepare, parts: list[Share]) -> SpreadProgram:
    """Place each device's share of the operands, from `parts`, and return the work ready to be timed."""
    strategy = _strategy(backend, request.devices)
    multiply = tf_backend.program(local_product(request))
    dtype = PRECISIONS[request.precision].input

    def placed(position: int) -> Any:
        """Place the operand at this position of every share on its device, and return them as one value."""

        def on_its_device(context: Any) -> Tensor:
            rank = context.replica_id_in_sync_group
            with tf.device(strategy.extended.worker_devices[rank]):
                return backend.place(parts[rank][position], dtype)

        return strategy.experimental_distribute_values_from_function(on_its_device)

    def on_each(*share: Tensor) -> Tensor:
        result = multiply(*share) if len(share) == 2 else share[0]
        if request.kind != "data_parallel":
            result = tf.distribute.get_replica_context().all_reduce(tf.distribute.ReduceOp.SUM, result)
        return tf.identity(result)

    arguments = [placed(position) for position in range(len(parts[0]))]
    function = tf.function(
        lambda *share: strategy.experimental_local_results(strategy.run(on_each, share)), autograph=False
    )
    # Under the worker's own device scope, every result would be copied to the first device.
    with tf.device(None):
        concrete = function.get_concrete_function(*arguments)

    def call() -> Any:
        with tf.device(None):
            return concrete(*arguments)

    def wait(results: Any) -> None:
        for result in results[:1] if backend.waits_for_all_devices else results:
            backend.wait(result)

    return SpreadProgram(
        f"tf.distribute.{type(strategy).__name__}",
        call,
        wait,
        peek=lambda results: backend.peek(results[-1]),
        collect=lambda results: [OutputPart.of(backend, result, result.backing_device) for result in results],
    )
