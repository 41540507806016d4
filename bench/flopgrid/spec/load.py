"""Builds a Spec from a TOML file and the options that override it. This is the first thing that a run does.

Most keys are fields of the Spec. The others are turned here into contenders (frameworks with their settings) and
programs (lists of products with counts, from a suite, a shapes file or a model).
"""

from __future__ import annotations

import random
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from flopgrid.devices.detect import ALL
from flopgrid.devices.kinds import kind_of
from flopgrid.errors import Say, UsageError
from flopgrid.inputs.textfile import read_toml
from flopgrid.inputs.vocabulary import Vocabulary, quoted
from flopgrid.spec import contenders, hidden_values
from flopgrid.spec.cases import check_count, default_contenders, precisions_of
from flopgrid.spec.keys import KEY, KEYS, Spec
from flopgrid.spec.settings import refuse_ignored
from flopgrid.workloads.builtin.bandwidth import ROOF
from flopgrid.workloads.builtin.products import MATMUL
from flopgrid.workloads.programs.models import is_hub_name, read_model
from flopgrid.workloads.programs.program import Program
from flopgrid.workloads.programs.shapes import read_shapes
from flopgrid.workloads.workload import Target, workloads

BUILT_IN = Vocabulary("spec", ("quick", "default", "full"))
_MODEL_TIMEOUT_S = 600.0
_STEP_BUDGET_S = 30.0  # on a CPU, for each of a whole model's steps, such as prefill or decoding
_KEYS_THAT_CHOOSE_THE_WORK = {"workloads", "sizes", "shapes", "model"}
_KEYS_THAT_NARROW_A_RUN = {"sizes", "ladder", "precisions", "workloads"}


def _read(table: Mapping[str, object], error_prefix: Callable[[str], str]) -> dict[str, Any]:
    """Return the checked values of a table by their keys' proper names. An error starts with `error_prefix(key)`."""
    settings: dict[str, Any] = {}
    for given, value in table.items():
        try:
            key = KEY(given)
            if key in settings:
                raise UsageError(f"{key} is given twice. Keep one")
            settings[key] = KEYS[key].read(value)
        except UsageError as error:
            raise UsageError(f"{error_prefix(given)}{error}") from None
    return settings


def _with_located_contenders(settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    if "contender" in settings:
        settings["contender"] = tuple(contenders.located(contender, folder) for contender in settings["contender"])
    return settings


def _built_in_name(name: str | Path | None) -> str | None:
    """Return the built-in spec that `name` spells, if any. A Path always means a file."""
    return BUILT_IN.find(name) if isinstance(name, str) else None


def _read_file(name: str | Path) -> dict[str, Any]:
    """Return the settings of a built-in spec or a spec file. Its relative paths are taken from its own folder."""
    path = Path(name).expanduser()
    if built_in := _built_in_name(name):
        path = Path(__file__).with_name("builtin") / f"{built_in}.toml"
    elif not path.exists():
        if not path.suffix and len(path.parts) == 1:
            try:
                BUILT_IN(name)  # Its error suggests the nearest name.
            except UsageError as error:
                raise UsageError(f"{error}, or the path of a TOML file") from None
        raise UsageError(f"there is no spec file {quoted(str(name))}. The built-in specs are quick, default and full")
    settings = _read(read_toml(path), lambda key: f"{path}: {key}: " if KEY.find(key) else f"{path}: ")
    for key, value in settings.items():
        if isinstance(value, Path) and not (key == "model" and is_hub_name(value, path.parent)):
            settings[key] = (path.parent / value).absolute()
    return _with_located_contenders(settings, path.parent)


def read_options(options: Mapping[str, object]) -> dict[str, Any]:
    """Return the checked values of spec keys from the command line or from Python. None and "" mean not given."""
    given = {key: value for key, value in options.items() if value is not None and value != ""}
    return _read(given, lambda key: f"{key}: " if KEY.find(key) else "")


def _take_user_programs(settings: dict[str, Any], say: Say) -> list[Program]:
    """Return the programs of the user's shapes file and model, and remove their keys from `settings`."""
    named = [workloads()[name] for name in settings.get("workloads", ())]
    for workload in named:
        if workload.source and workload.source not in settings:
            raise UsageError(f"the workload {workload.name} needs --{workload.source}")
    programs = []
    column_major = settings.pop("column_major", False)
    if "shapes" in settings:
        programs.append(read_shapes(settings.pop("shapes"), column_major))
    elif column_major:
        raise UsageError("--column-major says how to read a shapes file. Name one with --shapes, or leave it out")
    if "model" in settings:
        steps = [workload.name for workload in named if workload.source == "model"]
        batch = settings.get("batch")
        sequence = settings.get("sequence")
        lora_rank = settings.get("lora_rank")
        programs += read_model(settings.pop("model"), batch, sequence, steps, say, lora_rank)
    return programs


def _with_precisions(program: Program, spec: Spec) -> Program:
    """Return the program with the precisions to measure it in: the user's, else its file's, else its workload's."""
    if program.own_precisions and not spec.precisions:
        return replace(program, precisions=(program.main_precision,))
    return replace(
        program.without_precisions(), precisions=precisions_of(workloads()[program.workload], spec, Target())
    )


def with_programs(spec: Spec, own: list[Program]) -> Spec:
    """Return the spec with its suites' programs and the user's `own`, each with the precisions to measure it in."""
    known = [workloads()[name] for name in spec.workloads if name in workloads()]  # A stored spec may have others.
    suites = [workload.program(spec) for workload in known if workload.program]
    return replace(spec, programs=tuple(_with_precisions(program, spec) for program in (*suites, *own)))


def _defaults_for_a_model(programs: list[Program], devices: tuple[str, ...]) -> dict[str, Any]:
    """Return the keys whose defaults differ when a whole model is timed.

    Building one takes long. On a CPU, each pass would also compile it again, for minutes, to try that alternative.
    """
    steps = sum(program.whole is not None for program in programs)
    if not steps:
        return {}
    if not all(name != ALL and kind_of(name).traits.is_cpu for name in devices):
        return {"timeout": _MODEL_TIMEOUT_S}
    return {"timeout": _MODEL_TIMEOUT_S, "tuning": False, "budget": steps * _STEP_BUDGET_S}


def load_spec(
    name: str | Path | None = None,
    say: Say = lambda text: None,
    to_measure: bool = True,
    defaults: Mapping[str, object] | None = None,
    /,
    **options: object,
) -> Spec:
    """Return the built-in spec or the spec file `name`, with `options` in place of its keys.

    `say` is told of any long wait. The limit on a run's cells does not hold for a user's model or shapes that are only
    to be listed or estimated, which `to_measure=False` says. `defaults` are a command's own, for the keys that neither
    the file nor the options have.
    """
    overrides = _with_located_contenders(read_options(options), Path())
    from_file = _read_file(name) if name else {}
    settings = {**read_options(defaults or {}), **from_file, **overrides}

    entrants = (*from_file.get("frameworks", ()), *settings.pop("contender", ()))
    settings.pop("frameworks", None)
    if "frameworks" in overrides:
        entrants = contenders.select(entrants, overrides["frameworks"])
    modes = settings.pop("modes", ("auto",))
    threads = settings.pop("threads", (None,))

    user_programs = _take_user_programs(settings, say)
    if user_programs:
        settings.setdefault("workloads", (MATMUL.name,) if "sizes" in settings else ())
    elif not _KEYS_THAT_NARROW_A_RUN & set(settings):
        settings.update(workloads=(MATMUL.name, ROOF.name), extras=True)
    settings["budget_named"] = "budget" in settings
    settings = {**_defaults_for_a_model(user_programs, settings.get("devices", Spec.devices)), **settings}
    threads_for_all = threads[0] if len(threads) == 1 else None
    spec = with_programs(Spec(**settings, threads=threads_for_all), user_programs)

    if modes != ("auto",):
        entrants = contenders.vary(entrants or default_contenders(spec), "mode", modes)
    if len(threads) > 1:
        entrants = contenders.vary(entrants or default_contenders(spec), "threads", threads)
    contenders.check(entrants)
    spec = replace(spec, contenders=entrants, hidden_by_name=hidden_values.with_one_value(entrants))
    if spec.has_function and "seed" not in settings:  # With a fixed seed, it could keep results from run to run.
        spec = replace(spec, seed=random.SystemRandom().getrandbits(31))
    if to_measure or not user_programs:
        check_count(spec)
    # A flag may turn a spec file to other work, which some of its keys then do not concern.
    is_as_written = not _built_in_name(name) and not _KEYS_THAT_CHOOSE_THE_WORK & set(overrides)
    must_have_effect = {*overrides, *from_file} if is_as_written else set(overrides)
    refuse_ignored(spec, must_have_effect)
    return spec
