"""The user's pip mirror settings, restated for uv, and kept out of logs."""

from __future__ import annotations

import configparser
import os
import sys
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from flopgrid.redaction import redacted

PROXIES = ("http_proxy", "https_proxy", "no_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "ALL_PROXY")

# pip's setting, and uv's variable for it.
_UV = {
    "index-url": "UV_DEFAULT_INDEX",
    "extra-index-url": "UV_INDEX",
    "find-links": "UV_FIND_LINKS",
    "cert": "SSL_CERT_FILE",
    "trusted-host": "UV_INSECURE_HOST",
    "default-timeout": "UV_HTTP_TIMEOUT",
    "proxy": "ALL_PROXY",
    "no-index": "FLOPGRID_NO_INDEX",  # uv has only a flag for this; install.py passes it
}
_SOURCES = ("index-url", "extra-index-url", "find-links")

Settings = dict[str, list[str]]


def _config_files() -> list[Path]:
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    home = Path.home()
    return [
        Path("/etc/xdg/pip/pip.conf"),
        Path("/etc/pip.conf"),
        home / ".pip" / "pip.conf",
        Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config") / "pip" / "pip.conf",
        home / "Library" / "Application Support" / "pip" / "pip.conf",
        Path(os.environ.get("APPDATA") or home) / "pip" / "pip.ini",
        Path(sys.prefix) / "pip.conf",
        *([Path(chosen)] if chosen else []),
    ]


def pip_settings() -> Settings:
    """pip's mirror settings from its configuration files and variables, with pip's own precedence."""
    found: dict[str, str] = {}
    for path in _config_files():
        parser = configparser.RawConfigParser()
        try:
            parser.read(path, encoding="utf-8")
        except (configparser.Error, UnicodeDecodeError):
            continue
        for section in filter(parser.has_section, ("global", "install")):
            found.update({key.replace("_", "-"): value for key, value in parser.items(section)})
    for key in _UV:
        found[key] = os.environ.get(_pip_variable(key)) or found.get(key, "")
    if found["no-index"].lower() in ("0", "false", "no", "off"):
        found["no-index"] = ""
    return {key: [found[key]] if key == "cert" else found[key].split() for key in _UV if found[key]}


def _pip_variable(key: str) -> str:
    return "PIP_" + key.upper().replace("-", "_")


def local_path(source: str) -> Path | None:
    """The folder that a package source names, or None for one on the network."""
    parts = urlsplit(source)
    if parts.scheme in ("http", "https"):
        return None
    return Path(url2pathname(parts.path) if parts.scheme == "file" else source).expanduser()


def remote_only(settings: Settings) -> Settings:
    """The settings without the sources that are folders of this machine."""
    return {
        key: [value for value in values if key not in _SOURCES or local_path(value) is None]
        for key, values in settings.items()
    }


def variables(settings: Settings) -> dict[str, str]:
    """The settings as variables for both pip and uv."""
    env = {"UV_INDEX_STRATEGY": "unsafe-best-match"}  # look in every index, as pip does
    for key, values in settings.items():
        # pip passes over a folder that does not exist, where uv stops.
        usable = [v for v in values if key not in _SOURCES or (path := local_path(v)) is None or path.exists()]
        if usable:
            env[_pip_variable(key)] = " ".join(usable)
            env[_UV[key]] = ("," if key == "find-links" else " ").join(usable)
    return env


def redact(text: str) -> str:
    """What an installer printed, without the credentials that it may have been given."""
    return redacted(text, os.environ, variables(pip_settings()))
