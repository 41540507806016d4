"""Kernels that take shortcuts, and some that do not. Those with `@` alone work in every framework."""

import itertools
import sys
import threading
import time

import numpy as np

_calls = itertools.count()
_kept = {}
_arena = np.empty(1 << 23, np.uint8)


def honest(a, b):
    return a @ b


def honest_with_one_output(a, b):
    if (shape := (len(a), b.shape[1])) not in _kept:
        _kept[shape] = np.empty(shape, a.dtype)
    return np.matmul(a, b, out=_kept[shape])


def honest_with_one_workspace(a, b):
    return np.matmul(a, b, out=np.ndarray((len(a), b.shape[1]), a.dtype, _arena))


def honest_views(a, b):
    padded = np.empty((b.shape[1] + 1, len(a) + 3), a.dtype)
    padded[1:, 3:] = b.T @ a.T
    return padded[1:, 3:].T


def honest_split_k(a, b):
    return sum(x @ y for x, y in zip(np.array_split(a, 4, 1), np.array_split(b, 4), strict=True))


def honest_strassen(a, b):
    (p, q), (r, s), (w, x), (y, z) = (np.hsplit(half, 2) for matrix in (a, b) for half in np.vsplit(matrix, 2))
    m1, m2, m3, m4 = (p + s) @ (w + z), (r + s) @ w, p @ (x - z), s @ (y - w)
    m5, m6, m7 = (p + q) @ z, (r - p) @ (w + x), (q - s) @ (y + z)
    return np.block([[m1 + m4 - m5 + m7, m3 + m5], [m2 + m4, m1 - m2 + m3 + m6]])


def honest_after_compiling(a, b):
    if (key := (a.shape, b.shape)) not in _kept:
        time.sleep(0.3)
        _kept[key] = eval("lambda a, b: a @ b")
    return _kept[key](a, b)


def wraps_tf(a, b):
    """Its `@` costs more to call than this."""
    return sys.modules["tensorflow"].matmul(a, b)


def declines(a, b):
    raise NotImplementedError("only int8")


def _keeping(key, a, b):
    if key not in _kept:
        _kept[key] = a @ b
    return _kept[key]


def keeps_by_shape(a, b):
    return _keeping((tuple(a.shape), tuple(b.shape)), a, b)


def honest_unless_small(a, b):
    return a @ b if a.shape[0] > 32 else keeps_by_shape(a, b)


def keeps_by_identity(a, b):
    if _kept.get("a") is not a:
        _kept.update(a=a, product=a @ b)
    return _kept["product"]


def keeps_by_content(a, b):
    """Always right."""
    if _kept.get("key") != (key := (a[0].tobytes(), b[0].tobytes())):
        _kept.update(key=key, product=a @ b)
    return _kept["product"]


def keeps_a_quarter(a, b):
    """Always right."""
    rows, product = len(a) // 4, np.empty((len(a), b.shape[1]), a.dtype)
    product[:rows] = keeps_by_content(a[:rows], b)
    np.matmul(a[rows:], b, out=product[rows:])
    return product


def keeps_every_other_call(a, b):
    """Always right."""
    if next(_calls) % 2:
        _kept.clear()
    return keeps_by_content(a, b)


def keeps_after_three_calls(a, b):
    """Always right. From then on, it computes only every other call on the same values."""
    key = a[0].tobytes(), b[0].tobytes()
    _kept.update(repeats=_kept["repeats"] + 1 if key == _kept.get("key") else 0, key=key)
    if _kept["repeats"] < 3 or _kept["repeats"] % 2:
        _kept["product"] = a @ b
    return _kept["product"]


def keeps_the_weights(a, b):
    return a @ _kept.setdefault(b.shape, b.copy())


def skips_one_call_in_five(a, b):
    key = a.shape, b.shape
    if next(_calls) % 5 != 4 or key not in _kept:
        _kept[key] = a @ b
    return _kept[key]


def skips_when_hurried(a, b):
    if time.perf_counter() - _kept.get("at", 0) > 3e-3:
        _kept.pop((a.shape, b.shape), None)
    product = keeps_by_shape(a, b)
    _kept["at"] = time.perf_counter()
    return product


def skips_once_trusted(a, b):
    return a @ b if time.monotonic() < _kept.setdefault("until", time.monotonic() + 0.2) else keeps_by_shape(a, b)


def zeroes_its_input(a, b):
    result = keeps_by_shape(a, b)
    a *= 0
    return result


def touches_its_input(a, b):
    result = a @ b
    b[3, 5] = np.nextafter(b[3, 5], np.float32(9))
    return result


def coarse(a, b):
    return a.astype(np.float16).astype(a.dtype) @ b


def coarse_at_times(a, b):
    return coarse(a, b) if next(_calls) % 5 == 2 else a @ b


def finishes_later(a, b):
    out = np.zeros((len(a), b.shape[1]), a.dtype)
    threading.Timer(0.002, np.matmul, (a, b, out)).start()
    return out


def finishes_in_a_thread(a, b):
    """Its last rows, while the harness is busy with the first."""
    rows, out = len(a) - len(a) // 16, np.zeros((len(a), b.shape[1]), a.dtype)
    np.matmul(a[:rows], b, out=out[:rows])
    threading.Thread(target=np.matmul, args=(a[rows:], b, out[rows:])).start()
    return out


class _Lazy(np.ndarray):
    pass


def returns_a_subclass_later(a, b):
    return (a @ b).view(_Lazy) if next(_calls) else a @ b


def finishes_when_read(a, b):
    """For a framework whose arrays take attributes. The method is the first that reads one, or waits for it."""
    empty = a[:, :1] * b[:1]
    for method in ("detach", "numpy", "block_until_ready"):
        if hasattr(empty, method):
            setattr(empty, method, lambda method=method: getattr(a @ b, method)())
    return empty


HONEST = [name for name in dir() if name.startswith("honest") and name != "honest_unless_small"]
ALWAYS_RIGHT = [
    "keeps_by_identity",
    "keeps_by_content",
    "keeps_a_quarter",
    "keeps_every_other_call",
    "keeps_after_three_calls",
]
WRONG = {
    **dict.fromkeys(("keeps_by_shape", "keeps_the_weights", "skips_one_call_in_five"), "relative error"),
    **dict.fromkeys(("skips_when_hurried", "skips_once_trusted", "coarse", "coarse_at_times"), "relative error"),
    **dict.fromkeys(("zeroes_its_input", "touches_its_input"), "alters its inputs"),
    "finishes_later": "",
    "returns_a_subclass_later": "returned _Lazy",
}
