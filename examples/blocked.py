"""Calls the kernel of blocked.c, from a shared library beside this file."""

import ctypes
from pathlib import Path

import numpy as np

_MATRIX = np.ctypeslib.ndpointer(np.float32, ndim=2, flags="C_CONTIGUOUS")
_matmul = ctypes.CDLL(str(Path(__file__).with_name("libblocked.so"))).matmul
_matmul.argtypes, _matmul.restype = [ctypes.c_size_t] * 3 + [_MATRIX] * 3, None


def matmul(a, b):
    if a.dtype != np.float32 or a.ndim > 2:
        raise NotImplementedError("this kernel multiplies single matrices of float32")
    (m, k), n = a.shape, b.shape[1]
    product = np.empty((m, n), np.float32)
    _matmul(m, n, k, np.ascontiguousarray(a), np.ascontiguousarray(b), product)
    return product
