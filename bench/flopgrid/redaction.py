"""Keeps credentials out of whatever is stored or shown."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

HIDDEN = "***"
_SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|APIKEY)(_|\d|$)"
    r"|(^|_)(KEY|PASS|AUTH|AUTHORIZATION|BEARER|PAT|COOKIE|DSN)(_|\d|$)|_PWD$",
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(r"(hf_|gh[pousr]_|github_pat_|glpat-|pypi-|sk-|xox[a-z]-|AKIA|eyJ)[\w.-]{12,}")
_SETTING = re.compile(r"\d{0,3}|true|false|yes|no|on|off", re.IGNORECASE)  # as in HF_HUB_DISABLE_IMPLICIT_TOKEN=1
# The schemes that are left out name a file, or an ssh host, which takes no password.
_URL = re.compile(
    r"\b(?!(?:file|unix|npipe|ssh)://)(?P<scheme>[a-z][a-z0-9]{1,15}://)(?:(?P<user>[^\s/?#]*)@)?"
    r"(?P<host>(?:[\w.-]+|\[[0-9a-f:]+\])(?::\d+)?(?![\w.-]*[:@]\S))?(?P<rest>[^\s\"'`<>]*[^\s\"'`<>).,:;])?",
    re.IGNORECASE,
)
_LIKE_A_TOKEN = re.compile(r"(?=[\w%+~-]*\d)(?=[\w%+~-]*[a-z])[\w%+~-]{12,}", re.IGNORECASE)
_SHORTEST = 4  # anything shorter would be found in every text


def _private_parts(url: re.Match[str]) -> Iterator[str]:
    """An installer may print any of them by itself."""
    path, _, query = (url["rest"] or "").partition("?")
    yield from ((url["user"] or "").rpartition(":")[2], *(pair.rpartition("=")[2] for pair in query.split("&")))
    yield path.rstrip("/").removesuffix("/simple")
    yield from _LIKE_A_TOKEN.findall(url[0])


def _is_credential(name: str, value: str) -> bool:
    return not _SETTING.fullmatch(value) and bool(_SECRET_NAME.search(name) or _SECRET_VALUE.match(value))


def is_secret(name: str, value: str) -> bool:
    """Of a variable. An address is, if it has more than a host."""
    return _is_credential(name, value) or any(any(_private_parts(url)) for url in _URL.finditer(value))


def without_secrets(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: HIDDEN if is_secret(name, value) else value for name, value in variables.items()}


def _host_only(url: re.Match[str]) -> str:
    rest = f"/{HIDDEN}" if (url["rest"] or "").strip("/") else ""
    return f"{url['scheme']}{url['host'] or ''}{rest}"


def redacted(text: str, *environments: Mapping[str, str]) -> str:
    """With only the host of every address, and without the secrets of these variables."""
    secrets: set[str] = set()
    for name, value in (item for variables in environments for item in variables.items()):
        secrets.update(value.splitlines() if _is_credential(name, value) else ())
        secrets.update(part for url in _URL.finditer(value) for part in _private_parts(url))
    text = _URL.sub(_host_only, text)
    for secret in sorted((it for it in secrets if len(it) >= _SHORTEST), key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return text
