"""What a checkpoint's `quantization_config` says of its weights."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import combinations
from typing import Any

# Whatever the format: embeddings, the head, routers, and the parts for other media.
_ALWAYS_KEPT = re.compile(r"embed|lm_head|\b(wte|wpe|router|gate)\b|vis(ion|ual)|audio|projector")
_LISTS_OF_KEPT = (
    "modules_to_not_convert",
    "llm_int8_skip_modules",
    "ignore",
    "ignored_layers",
    "exclude_modules",
    "exclude",
)
_NAMED = {"nvfp4": "nvfp4", "mxfp4": "mxfp4", "mxfp8": "mxfp8", "w4a16": "int4", "int4": "int4", "fp8": "fp8"}


def _settings(config: dict[str, Any]) -> dict[str, Any]:
    """With those of its first group of weights."""
    text = config.get("text_config")
    found = config.get("quantization_config") or (isinstance(text, dict) and text.get("quantization_config"))
    if not isinstance(found, dict):
        return {}
    with contextlib.suppress(AttributeError, KeyError, TypeError, StopIteration):
        return {**found, **next(iter(found["config_groups"].values()))["weights"]}
    return found


def stored_as(config: dict[str, Any]) -> tuple[str, int]:
    """The precision, or else what the format is called; and how many weights share a scale, or 0."""
    if not (settings := _settings(config)):
        return "", 0
    method = " ".join(str(settings.get(key) or "") for key in ("quant_method", "quant_algo", "format")).strip().lower()
    bits = settings.get("bits") or settings.get("num_bits") or settings.get("w_bit")
    group = settings.get("group_size") or settings.get("q_group_size")
    if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
        bits, group = 4 if settings.get("load_in_4bit") else 8, 64
    group = 0 if not isinstance(group, int) else group if group > 0 else 1 << 20  # -1 is one for each row
    if named := next((name for word, name in _NAMED.items() if word in method), ""):
        return named, group
    if settings.get("type") == "float" and bits in (4, 8):
        return ("nvfp4" if group == 16 else "mxfp4") if bits == 4 else "fp8", group
    return f"int{bits}" if bits in (4, 8) else f"{method or 'unnamed'}{f' in {bits} bits' if bits else ''}", group


def _is_like(name: str, pattern: str) -> bool:
    if pattern.startswith("re:"):
        with contextlib.suppress(re.error):
            return bool(re.match(pattern[3:], name))
    return fnmatchcase(f".{name}.", f"*.{pattern}.*")


def quantised(config: dict[str, Any], matrices: Iterable[tuple[str, int]]) -> int:
    """How many parameters a narrow precision applies to, of those matrices: each with its module's name."""
    settings = _settings(config)
    kept = {str(pattern) for key in _LISTS_OF_KEPT if isinstance(settings.get(key), list) for pattern in settings[key]}
    patterns = [it for it in kept if "*" in it or it.startswith("re:")]  # the others may be thousands

    def is_kept(name: str) -> bool:
        words = name.split(".")
        within = (".".join(words[start:end]) for start, end in combinations(range(len(words) + 1), 2))
        return bool(_ALWAYS_KEPT.search(name) or kept.intersection(within)) or any(
            _is_like(name, it) for it in patterns
        )

    return sum(size for name, size in matrices if not is_kept(name))
