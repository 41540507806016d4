"""A call as a line of Python. The timed function is compiled from that line, so what is shown is what was timed.

In a product's line, `a` is the M×K operand and `b` the K×N one. Stored transposed, they are `at` and `w`: the second is
how a linear layer keeps its weights. An operand's scales are beside it, as in `w_scales`. Attention has `q`, `k` and
`v`, and `g` is its result's gradient.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any

_FILES = count()  # torch keeps what it compiles by the code's file and line, and soon stops compiling for one of them


@dataclass(frozen=True)
class Code:
    timed: str  # an expression; or a statement, which leaves its result in `out`
    setup: str = ""  # runs once, with the first call's operands in scope
    is_statement: bool = False

    @property
    def line(self) -> str:
        return joined(self.setup, self.timed)

    def wrapped(self, compiler: str, operands: tuple[str, ...]) -> Code:
        """As a compiled function. `compiler` has a {} for the lambda."""
        names = ", ".join(operands).replace("(", "").replace(")", "")
        return Code(f"f({names})", joined(self.setup, "f = " + compiler.format(f"lambda {names}: {self.timed}")))

    def function(self, modules: Mapping[str, Any], operands: tuple[str, ...]) -> Callable[..., Any]:
        """Of the stored operands. One that has scales is a pair, named like "(w, w_scales)"."""
        scope, file = dict(modules), f"<call {next(_FILES)}>"

        def set_up(values: dict[str, Any]) -> None:
            scope.update(values)
            exec(compile(self.setup, file, "exec"), scope)
            for name in values:  # or they would outlive their case
                del scope[name]
            scope["_set_up"] = None

        scope["_set_up"] = set_up
        given = ", ".join(f"_{index}" for index in range(len(operands)))
        source = (
            f"def _call({given}):\n"
            "    global out\n"
            f"    {', '.join(operands)} = {given}\n"
            "    if _set_up: _set_up(dict(locals()))\n"
            + (f"    {self.timed}\n    return out" if self.is_statement else f"    return {self.timed}")
        )
        exec(compile(source, file, "exec"), scope)
        function: Callable[..., Any] = scope.pop("_call")
        return function


def joined(*statements: str) -> str:
    return "; ".join(filter(None, statements))
