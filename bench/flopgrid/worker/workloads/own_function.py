"""Makes a user's own function the kernel of a product, or of attention. `worker/function.py` has loaded it."""

from __future__ import annotations

import traceback
from collections.abc import Sequence
from typing import Any

from flopgrid.model.messages import Prepare
from flopgrid.model.outcomes import MissingError, UnsupportedError, one_line

from ..backends.base import Attention, Backend, Kernel, Kernels, Product
from ..code import Code
from ..fresh import require_plain
from ..function import remedy
from ..timing import Loop


def _name(backend: Backend) -> str:
    return backend.config.function.rpartition(":")[2]


def stands_in(backend: Backend, request: Prepare) -> bool:
    """Say whether the user's function makes this call. Raise UnsupportedError if the work has no use for it.

    A step is the products and the attention of one pass of a model. Where the function computes a part of a step, the
    framework makes the step's other calls.
    """
    if backend.function is None or request.as_framework:
        return False
    kind = backend.function.kind
    if request.kind == kind:
        return True
    if kind in request.step_kinds.split():
        return False
    if backend.config.function_kind:
        raise UnsupportedError(f'the function has `kind = "{kind}"`, and this work has no {kind}')
    if kind == "product":
        raise UnsupportedError("the function takes two arrays, so it multiplies. Attention is f(q, k, v, causal)")
    raise UnsupportedError("the function takes three arrays, so it is attention. A product is f(a, b), and returns it")


def product(backend: Backend, shape: Product) -> tuple[str, Kernel]:
    """Return the line of code and the kernel for a product.

    The function always gets an M×K array and a K×N one, however they are stored.
    """
    assert backend.function is not None
    if shape.precision.scaling:
        raise UnsupportedError(f"{shape.precision.name} has scales, and a function takes only two arrays")
    function = backend.function.call
    transposed = backend.transposed
    by_layout: Kernels = {
        "NN": function,
        "NT": lambda a, b: function(a, transposed(b)),
        "TN": lambda a, b: function(transposed(a), b),
        "TT": lambda a, b: function(transposed(a), transposed(b)),
    }
    return f"{_name(backend)}({', '.join(shape.views)})", backend.in_order(by_layout[shape.layout])


def attention(backend: Backend, shape: Attention) -> tuple[str, Kernel]:
    """Return the line of code and the kernel for attention.

    The function is told of a mask by keyword. It needs no parameter for a mask that it cannot apply.
    """
    assert backend.function is not None
    parameters = backend.function.parameters or {}
    has_var_keyword = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    takes_any = backend.function.parameters is None or has_var_keyword
    arguments = ["q", "k", "v"]
    for name, value in {"causal": shape.causal, "window": shape.window}.items():
        if value and name not in parameters and not takes_any:
            raise UnsupportedError(f"the function has no parameter named `{name}`")
        # A mask that is off is passed too, unless the default is off. The marker for no default counts as true.
        if value or (name in parameters and parameters[name].default):
            arguments.append(f"{name}={value}")
    # The function's real name may be one that the line uses for something else, so it is only shown.
    code = Code(f"_function({', '.join(arguments)})")
    if shape.backward:
        code = backend.with_gradients(code)
    kernel = code.function({**backend.modules, "_function": backend.function.call}, shape.names)
    return code.line.replace("_function(", f"{_name(backend)}("), backend.in_order(kernel)


def loop(backend: Backend, call: Kernel, copies: Sequence[tuple[Any, ...]]) -> Loop:
    """Return a loop on the user's function. Its first call shows whether the function declines or lacks something."""

    def first_call(*arguments: Any) -> Any:
        result = call(*arguments)
        require_plain(result, arguments)
        return result

    try:
        timing_loop = Loop(backend, first_call, copies)
    except NotImplementedError as error:
        raise UnsupportedError(one_line(error) or "the function does not implement it") from None
    except (ImportError, OSError) as error:  # it may load what it needs only now
        traceback.print_exc()
        raise MissingError(f"{type(error).__name__}: {one_line(error)}{remedy(error, backend.config)}") from None
    timing_loop.call = call
    return timing_loop
