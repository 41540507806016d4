"""Outside its owner and the backends, nothing compares with the name of a device, a workload or an operation."""

import ast

import pytest

from flopgrid import paths
from flopgrid.devices.kind import DeviceKind
from flopgrid.devices.kinds import device_kinds, kind_of
from flopgrid.workloads.operation import Operation, operation_kinds
from flopgrid.workloads.workload import workloads

OWNERS = ("devices/kinds/", "workloads/builtin/", "worker/backends/", "worker/workloads/", "store/format1.py")
NAMESAKES = {("packages/install.py", "cpu"), ("workloads/programs/program.py", "attention")}  # a build, and a role


def compared_texts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        tested = [node.left, *node.comparators] if isinstance(node, ast.Compare) else []
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("startswith", "isin"):
            tested = node.args
        for side in tested:
            yield from (item.value for item in getattr(side, "elts", [side]) if isinstance(item, ast.Constant))


def test_no_name_is_compared_outside_its_owner():
    names = {*device_kinds(), *workloads(), *operation_kinds()} - {"shapes"}  # which is a spec key too
    files = {path.relative_to(paths.PACKAGE).as_posix(): path for path in paths.PACKAGE.rglob("*.py")}
    found = {(name, text) for name, path in files.items() for text in compared_texts(path) if text in names}
    assert {(name, text) for name, text in found if not name.startswith(OWNERS)} == NAMESAKES


def test_an_unknown_name_gets_nobodys_behaviour():
    with pytest.raises(KeyError):
        kind_of("npu")
    with pytest.raises(KeyError):
        _ = Operation("fft").flops
    with pytest.raises(TypeError, match="abstract"):
        type("Incomplete", (DeviceKind,), {})()
