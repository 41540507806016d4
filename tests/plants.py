"""Faults to plant in a real backend. A worker runs `plant(backend)` when FLOPGRID_PLANT names this file."""

import ctypes
import os
import signal
import time

import numpy as np

from flopgrid.worker import timing
from flopgrid.worker.timing import Loop


def planted(name, size=0, kernel=""):
    """A contender's env that plants fault `name`: in every product, or only with M = `size`, or in one kernel."""
    return {
        "FLOPGRID_PLANT": __file__,
        "FLOPGRID_PLANT_FAULT": name,
        "PLANT_SIZE": str(size),
        "FLOPGRID_PLANT_KERNEL": kernel,
    }


HURRIED = planted("none")  # An env for tests that take many turns, and do not look at their figures.


def _rewritten(change):
    """A fault that changes the result's values, in any framework."""

    def fault(backend, kernel):
        def call(a, b):
            result = kernel(a, b)
            values = np.array(backend.fetch(result))
            change(values)
            return backend.place(values, backend.type_of(result))

        return call

    return fault


def _nan(values):
    values[77, 5] = np.nan


def _block(values):
    values[100:102, 40:56] = 0  # two rows, which the sampled ones are unlikely to include


def _through(dtype):
    def fault(backend, kernel):
        def rounded(tensor):
            values = backend.fetch(tensor)
            narrow = np.array(values, np.float32)
            if dtype == "bfloat16":
                narrow = (narrow.view(np.uint32) + np.uint32(0x8000) & np.uint32(0xFFFF0000)).view(np.float32)
            return backend.place(narrow.astype(values.dtype), backend.type_of(tensor))

        return lambda a, b: kernel(rounded(a), rounded(b))

    return fault


def _narrowed_type(backend, kernel):
    return lambda a, b: backend.place(backend.fetch(kernel(a, b)).astype(np.float32), "float32")


def _cached(key):
    def fault(backend, kernel):
        results, copied = {}, _rewritten(lambda values: None)(backend, kernel)  # a kernel may reuse its output

        def call(a, b):
            if key(a) not in results:
                results[key(a)] = copied(a, b)
            return results[key(a)]

        return call

    return fault


def _not_awaited(backend, kernel):
    """The call returns at once as if its work were queued, and only reading the result waits for that."""
    fetch, done = backend.fetch, [0.0]
    backend.fetch = lambda result: (time.sleep(max(0, done[0] - time.monotonic())), fetch(result))[1]

    def call(a, b):
        done[0] = time.monotonic() + 0.2
        return kernel(a, b)

    return call


def _late(other_fault):
    """Sound while it is being proven, and faulty once the host has begun its turns."""

    def fault(backend, kernel):
        faulty, timed = other_fault(backend, kernel), Loop.time

        def time_and_notice_turns(loop, calls, events=None):
            if events is not None:  # only a turn asks for those
                backend.racing = True
            return timed(loop, calls, events)

        Loop.time = time_and_notice_turns
        return lambda a, b: (faulty if getattr(backend, "racing", False) else kernel)(a, b)

    return fault


def _first(action):
    return lambda backend, kernel: lambda a, b: (action(), kernel(a, b))[1]


def _junk():
    print('{"reply": 1, "body": {}}\n\x1b[2J not JSON', flush=True)
    os.write(1, b"\xff\xfe" * 500)
    os.write(4, b'junk on the protocol\'s own stream {"reply"\n[1, 2]\n\xff')


def _slower(backend, kernel):
    def call(a, b):
        start = time.perf_counter()
        result = kernel(a, b)
        time.sleep(3 * (time.perf_counter() - start) + 0.002)
        return result

    return call


def _crawls_in_int8(backend, kernel):
    """A kernel whose int8 is far slower than its fp32 on any machine. NumPy's own may be near the limit."""

    def call(a, b):
        if backend.type_of(a) == "int8":
            time.sleep(0.15)
        return kernel(a, b)

    return call


def _with_scales(change):
    """A kernel that reads other scales than its second operand's own."""

    def fault(backend, kernel):
        def call(a, b):
            values, scales = b
            wrong = np.array(backend.fetch(scales), np.float32)
            change(wrong)
            return kernel(a, (values, backend.place(wrong, backend.type_of(scales))))

        return call

    return fault


def _ignore(scales):
    scales[scales != 0] = 1  # a zero is one of torch's offsets


def _swap(scales):
    scales[[0, 1], 5] = scales[[1, 0], 5]  # neighbours along K, in one column


def _abort_with_words():
    os.write(2, b"LLVM ERROR: this card is too new\n")
    os.abort()


def _fork_and_crash():
    if not os.fork():
        time.sleep(1000)  # with the worker's pipes open
    ctypes.string_at(0)


FAULTS = {
    "ignores-scales": _with_scales(_ignore),
    "swaps-scales": _with_scales(_swap),
    "aborts": _first(_abort_with_words),
    "nan": _rewritten(_nan),
    "block": _rewritten(_block),
    "through-bf16": _through("bfloat16"),
    "through-fp32": _through("float32"),
    "narrowed-type": _narrowed_type,
    "not-awaited": _not_awaited,
    "cached": _cached(lambda a: 0),
    "cached-by-value": _cached(lambda a: a[0, 0]),
    "cached-late": _late(_cached(lambda a: 0)),
    "late": _late(_rewritten(_block)),
    "slower": _slower,
    "crawls-in-int8": _crawls_in_int8,
    "sleeps": _first(lambda: time.sleep(0.03)),
    "forks-and-crashes": _first(_fork_and_crash),
    "hang": _first(lambda: time.sleep(1000)),
    "crash": _first(lambda: ctypes.string_at(0)),
    "killed": _first(lambda: os.kill(os.getpid(), signal.SIGKILL)),
    "raises": _first(lambda: 1 / 0),
    "no-memory": _first(lambda: bytearray(1 << 60)),
    "junk": _first(_junk),
}


OF_MODELS = "skips-a-layer", "ignores-the-cache"


def _plant_in_model(backend, name):
    """The model is a decoder like Llama, in torch."""
    model_kernel = backend.model_kernel

    def without_cache(module, arguments, options):
        return arguments, {**options, "past_key_values": None}

    def faulty(model, setup, step):
        if name == "skips-a-layer":
            model.model.layers[-1].register_forward_hook(lambda layer, arguments, result: arguments[0])
        else:
            model.register_forward_pre_hook(without_cache, with_kwargs=True)
        return model_kernel(model, setup, step)

    backend.model_kernel = faulty


def _plant_in_graph(backend, name):
    load = backend.load

    def faulty(graph, precision):
        if name == "skips-a-layer":
            additions = [node for node in graph.model.graph.node if node.op_type == "Add"]
            added_to = {node.input[0] for node in additions}
            stream = [node for node in additions if node.output[0] in added_to]
            for node in stream[-2:]:  # an MLP's and an attention's result, each added to the stream
                node.op_type = "Identity"
                del node.input[1]
            return load(graph, precision)
        run = load(graph, precision)
        return lambda inputs: run({key: it * 0 if key.startswith("cache") else it for key, it in inputs.items()})

    backend.load = faulty


def plant(backend):
    name, size, kernels = os.environ["FLOPGRID_PLANT_FAULT"], int(os.environ.get("PLANT_SIZE", 0)), backend.kernels
    timing.SETTLE_S = timing.SAMPLE_S = 2e-3  # No test of a fault is about a figure, and real turns take 0.3 s.
    if name == "none":
        return
    if name == "wrong-device":
        backend.device_of = lambda result: "elsewhere"
        return
    if name in OF_MODELS:
        (_plant_in_graph if backend.bakes_weights else _plant_in_model)(backend, name)
        return
    if name == "aborts-at-start":
        _abort_with_words()

    def faulty(product):
        found = kernels(product)
        if product.m == size or (not size and product.m > 2):
            only = os.environ.get("FLOPGRID_PLANT_KERNEL")
            return {key: FAULTS[name](backend, it) if only in ("", key) else it for key, it in found.items()}
        return found

    backend.kernels = faulty
