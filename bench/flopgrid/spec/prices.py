"""The user's prices, from a CSV or TOML file."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from flopgrid.devices import names
from flopgrid.errors import Say, UsageError
from flopgrid.inputs import units
from flopgrid.inputs.tabular import Row, Table, read_table
from flopgrid.inputs.textfile import read_text, read_toml
from flopgrid.inputs.units import SYMBOLS, Units
from flopgrid.inputs.vocabulary import Vocabulary, quoted
from flopgrid.spec import skypilot

_COLUMNS = {
    "platform": ("name", "hardware", "instance", "machine"),
    "card": ("gpu", "gpu type", "gpu name", "gpu model", "accelerator"),
    "usd_per_hour": (
        "price",
        "per hour",
        "price per hour",
        "usd/h",
        "usd/hr",
        "usd/hour",
        "hourly price",
        "cost per hour",
    ),
    "host_usd_per_hour": ("host price", "host per hour", "host"),
    "devices": ("gpu count", "gpus", "num gpus", "number of gpus", "device count", "accelerator count", "count"),
    "memory_gb": ("vram", "vram gb", "gpu memory", "gpu memory gb", "gpu ram", "vram per gpu"),
    "currency": (),
    "date": (),
    "source": (),
    "purchase_price": ("purchase",),
    "watts": ("power",),
    "price_per_kwh": ("usd per kwh", "electricity"),
}
_KEY = Vocabulary("price key", tuple(_COLUMNS), {word: name for name, words in _COLUMNS.items() for word in words})
# What the title of each column of amounts may give a unit for.
_QUANTITIES = {
    "usd_per_hour": ("money", "time"),
    "host_usd_per_hour": ("money", "time"),
    "purchase_price": ("money",),
    "watts": ("power",),
    "price_per_kwh": ("money", "energy"),
}
_HINTS = {
    "host_usd_per_hour": "^host.*(price|cost|usd|eur)",
    "purchase_price": "purchase|buy",
    "watts": "watt|power|^k?w$",
    "price_per_kwh": "kwh|electric",
}
_PRICE_WORDS = {"price", "cost", "rate", "on", "demand", "ondemand"}
_MONEY = re.compile(
    r"(?P<before>[A-Z]{1,2}\$|[$€£¥₹]|[A-Z]{3}\b)?\s*(?P<number>.*?)\s*(?P<after>[$€£¥₹]|[A-Z]{3})?(\s*/\s*h(r|our)?)?"
)


@dataclass(frozen=True)
class Price:
    platform: str
    per_hour: float  # the host's price included
    currency: str = "USD"
    date: str = ""
    source: str = ""
    purchase: float | None = None
    watts: float | None = None
    per_kwh: float | None = None
    device: str = ""  # its name among the catalogue's: its card's or its platform's, with any memory that has a column
    devices: int = 1  # that the row's amounts were for. These are for one

    @property
    def break_even_hours(self) -> float | None:
        """The hours of use after which buying is cheaper; infinite if electricity alone costs more than renting."""
        if self.purchase is None or self.watts is None or self.per_kwh is None:
            return None
        saved = self.per_hour - self.watts / 1000 * self.per_kwh
        return self.purchase / saved if saved > 0 else float("inf")


def price_column(title: str) -> str | None:
    """For a title like $/hr or monthly_cost_eur."""
    found = Units.of(title, _QUANTITIES["usd_per_hour"])
    return "usd_per_hour" if (found.currencies or found.unknown) and set(found.unknown) <= _PRICE_WORDS else None


def _title_units(path: Path, title: str, kind: str) -> tuple[float, set[str]]:
    """What a column's numbers are multiplied by, and the currencies that its title names."""
    is_usual = _KEY.find(units.without_remark(title).strip()) == kind  # then the "usd" in its name says nothing
    found = Units.of(units.remark(title) if is_usual else title, _QUANTITIES[kind])
    own_words = {word for name in (kind, *_COLUMNS[kind]) for word in units.words(name)}
    if unknown := [word for word in found.unknown if word not in own_words | _PRICE_WORDS]:
        raise UsageError(f"{path}: {quoted(title)} has the unknown unit {unknown[0]!r}. Convert it, and call it {kind}")
    factors = found.factors
    per = factors.get("time", 3600) / 3600 * factors.get("energy", 1)
    return factors.get("money", 1) * factors.get("power", 1) / per, found.currencies


def _amount(row: Row, column: str, kind: str) -> tuple[float | None, set[str]]:
    """In the unit of the column `kind`, with the marks of currency that it has."""
    if not (text := row.text(column)):
        return None, set()
    factor, marks = _title_units(row.table.path, row.table.titles.get(column, kind), kind)
    parts = _MONEY.fullmatch(text.removesuffix("W") if kind == "watts" else text)
    if (found := row.number(column, parts["number"] if parts else None)) < 0:
        raise row.error(f"{column} is {quoted(text)}, and cannot be negative")
    if factor != 1 and re.search(r"/|W$", text):
        raise row.error(f"{column} has one unit in its title and another in {quoted(text)}. Keep one")
    return found * factor, marks | set(filter(None, (parts["before"], parts["after"]) if parts else ()))


def _currency(row: Row, marks: set[str]) -> str:
    if stated := row.text("currency").upper():
        marks = marks - {"$"} | {stated}  # many currencies are dollars
    if len(currencies := {SYMBOLS.get(mark, mark) for mark in marks}) > 1:
        raise row.error(f"it mixes {' and '.join(sorted(currencies))}. Use one currency")
    return currencies.pop() if currencies else "USD"


def _price(row: Row) -> Price:
    amounts = [_amount(row, column, column) for column in _QUANTITIES]
    own, host, *owning = (amount for amount, _ in amounts)
    name = row.cells.get("platform") or row.text("card")
    if own is None or not name:
        raise row.error(f"it has no {'price' if own is None else 'platform'}. Fill it in, or remove the row")
    currency = _currency(row, {mark for _, marks in amounts for mark in marks})
    device, devices = row.text("card") or name, row.whole("devices") if row.text("devices") else 1
    if devices < 1:
        raise row.error("it has no devices. Correct their count, or remove the row")
    if row.text("memory_gb") and not names.parsed(device).memory_gb:
        memory = row.number("memory_gb", re.sub(r"(?i)\s*gi?b?$", "", row.text("memory_gb")))
        device = f"{device} {memory:.0f}GB"
    purchase, watts = (amount and amount / devices for amount in owning[:2])
    price = Price(name, (own + (host or 0)) / devices, currency, row.text("date"), row.text("source"))
    return replace(price, purchase=purchase, watts=watts, per_kwh=owning[2], device=device, devices=devices)


def hourly_usd(row: Row, column: str) -> float | None:
    """From a file that has prices among other things."""
    amount, marks = _amount(row, column, "usd_per_hour")
    if (currency := _currency(row, marks)) != "USD":
        raise row.error(f"its price is in {currency}. Give dollars here, or use a --prices file")
    return amount


def _toml_rows(path: Path) -> list[Row]:
    """`gpu = 0.75`, a [gpu] table, or [[price]] tables with a platform; optionally under [prices]."""
    top = read_toml(path)
    shared = {key: top.pop(key) for key in ("currency", "date", "source") if key in top}
    if (
        len(top) == 1
        and next(iter(top)) in ("prices", "platforms")
        and isinstance(inner := next(iter(top.values())), dict)
    ):
        top = inner
    entries: list[Any] = []
    for name, value in top.items():
        one = {"platform": name, **(value if isinstance(value, dict) else {"usd_per_hour": value})}
        entries += value if isinstance(value, list) else [one]
    if not entries or not all(isinstance(entry, dict) for entry in entries):
        raise UsageError(f'{path} has no prices. Write them like gpu = 0.75, or [[price]] with platform = "gpu"')
    table = Table(path, ",", "entry")
    try:
        table.rows = [
            Row(table, number, {_KEY(key): str(value) for key, value in {**shared, **entry}.items()})
            for number, entry in enumerate(entries, 1)
        ]
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    return table.rows


def _csv_rows(path: Path, say: Say) -> list[Row]:
    table = read_table(
        path,
        ("platform", "usd_per_hour"),
        _COLUMNS,
        with_units=(*_QUANTITIES, "memory_gb"),
        recognise=price_column,
        stand_ins={"platform": "card"},
    )
    table.refuse_misspelt({name: _COLUMNS[name] for name in (*_QUANTITIES, "currency")}, _HINTS)
    for note in table.notes:
        say(f"{path}: {note}")
    return table.rows


def read_prices(path: Path, say: Say = lambda text: None) -> dict[str, Price]:
    """By platform, in lower case. `say` is told what was passed over."""
    is_toml = path.suffix.lower() == ".toml"
    if not is_toml and skypilot.recognises(read_text(path)):
        offers = skypilot.cheapest(path, say).items()
        return {
            name.casefold(): Price(name, price, source=f"{path.name}, {where}", device=name)
            for name, (price, where) in offers
        }
    prices: dict[str, Price] = {}
    for row in _toml_rows(path) if is_toml else _csv_rows(path, say):
        price = _price(row)
        key = (price.platform if row.text("card") else price.device).casefold()
        known = prices.setdefault(key, price)
        if known.per_hour != price.per_hour and not row.text("devices"):
            raise row.error(f"{quoted(price.platform)} has a second, different price. Keep one")
        prices[key] = min(known, price, key=lambda its: its.per_hour)
    if len(currencies := {price.currency for price in prices.values()}) > 1:
        raise UsageError(
            f"{path} mixes {' and '.join(sorted(currencies))}, and flopgrid knows no exchange rates. Use one"
        )
    return prices
