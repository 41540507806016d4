"""Fetches a model's config, and nothing else of it, from Hugging Face."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import IO

from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

from flopgrid.model.outcomes import one_line


def _why(error: BaseException) -> str:
    if isinstance(error, errors.GatedRepoError):
        return "it is gated. Accept its terms on Hugging Face, and set HF_TOKEN"
    if isinstance(error, errors.RepositoryNotFoundError):
        return "there is no such model, or it is private and HF_TOKEN is not set"
    if isinstance(error, errors.EntryNotFoundError):
        return "it has no config.json"
    return f"it was refused, or Hugging Face is out of reach ({one_line(error, 120)})"


def write_config(name: str, out: IO[str]) -> None:
    """If the hub does not answer, this exits with the reason, after writing the copy from before if there is one."""
    try:
        out.write(Path(hf_hub_download(name, "config.json", force_download=True)).read_text(encoding="utf-8"))
    except Exception as error:
        if isinstance(kept := try_to_load_from_cache(name, "config.json"), str):
            out.write(Path(kept).read_text(encoding="utf-8"))
            out.flush()
        sys.exit(_why((error.__cause__ or error) if type(error) is ValueError else error))
