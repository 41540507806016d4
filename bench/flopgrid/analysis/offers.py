"""Gives each row of the user's prices to a device of the catalogue, and names the rows that it cannot."""

from __future__ import annotations

import difflib
import re
from collections.abc import Container
from dataclasses import dataclass, field, replace

from flopgrid.devices.catalogue import Entry, catalogue
from flopgrid.devices.names import Name, parsed
from flopgrid.inputs.vocabulary import quoted
from flopgrid.spec.prices import Price

_COUNTED = re.compile(r"^(\d{1,3}) ?[x×] ?(?=\w)|(?<=\w) [x×] ?(\d{1,3})\b", re.IGNORECASE)


def _for_one(price: Price) -> Price:
    """Of a name like 8x H100."""
    found = _COUNTED.search(price.device)
    if not found or not (count := int(found[1] or found[2])):
        return price
    device = price.device.replace(found[0], " ", 1).strip()
    return replace(price, device=device, per_hour=price.per_hour * price.devices / count, devices=count)


def _form(entry: Entry) -> str:
    return next(filter(None, (parsed(name).form for name in entry.every_name)), "")


def _fits(name: Name, entry: Entry) -> bool:
    known = [parsed(its) for its in entry.every_name]
    models = {spelling for its in known for spelling in (its.model, re.sub("^(rtx|tpu)", "", its.model))}
    sizes = {0, entry.memory_gb, *(its.memory_gb for its in known)}
    has_memory = any(size is not None and abs(name.memory_gb - size) <= size / 14 for size in sizes)  # GB or GiB
    return name.model in models and has_memory and (not name.form or _form(entry) in ("", name.form))


def _candidates(name: Name) -> list[Entry]:
    """The devices that it may mean, with the usual one first, if there is one."""
    found = [entry for entry in catalogue().device if _fits(name, entry)]
    if exact := [entry for entry in found if name.form and _form(entry) == name.form]:
        found = exact
    return sorted(found, key=lambda entry: not _is_usual(name, entry))


def _is_usual(name: Name, entry: Entry) -> bool:
    """Whether a name that leaves out its memory or its form stands for this device."""
    usual = {parsed(its) for its in (entry.short_name, *entry.known_as)}
    return any(replace(name, **left_out) in usual for left_out in ({}, {"memory_gb": 0}, {"form": ""}))


def _nearest(name: Name) -> Entry | None:
    by_model = {parsed(its).model: entry for entry in reversed(catalogue().device) for its in entry.every_name}
    return next(map(by_model.get, difflib.get_close_matches(name.model, by_model, 1)), None)


def _meant(price: Price) -> tuple[Name, list[Entry]]:
    """A driver's name is exact, unless it is also what lists call another card. Memory may be the whole machine's."""
    name = parsed(price.device)
    found = _candidates(name) or _candidates(name := replace(name, memory_gb=name.memory_gb // price.devices))
    exact = catalogue().find(price.device)
    return name, [exact] if exact and (_is_usual(name, exact) or not _is_usual(name, (found or [exact])[0])) else found


def _either(entries: list[Entry]) -> str:
    return " or ".join(entry.short_name for entry in entries)


@dataclass
class Offers:
    by_device: dict[str, Price] = field(default_factory=dict)  # by its first name. The lowest, where rows share one
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, prices: dict[str, Price], used: Container[Price] = ()) -> Offers:
        """The rows that are `used` for the user's own machines need match nothing."""
        offers, vague = cls(), []
        for row in prices.values():
            name, found = _meant(price := _for_one(row))
            if len(found) == 1:
                offers._add(found[0], price)
            elif found:
                vague.append((name, price, found))
            elif row not in used:
                near = _nearest(name)
                hint = f"The nearest is {near.short_name}" if near else "`flopgrid hardware` lists them"
                offers.notes.append(f"{quoted(row.device)} matches no device, so its price is not used. {hint}.")
        for its in sorted(vague, key=lambda item: not item[0].form):
            offers._choose(*its)
        return offers

    def _add(self, entry: Entry, price: Price) -> None:
        known = self.by_device.get(entry.names[0], price)
        self.by_device[entry.names[0]] = min(known, price, key=lambda its: its.per_hour)

    def _choose(self, name: Name, price: Price, found: list[Entry]) -> None:
        """Beside a row that names the usual card's form, a name with none is that card's twin."""
        usual, row = found[0], quoted(price.device)
        if not _is_usual(name, usual):
            self.notes.append(f"{row} may be {_either(found)}, so its price is not used. Add its memory or its form.")
            return
        twins = [entry for entry in found[1:] if entry.memory_gb == usual.memory_gb]
        rival = self.by_device.get(usual.names[0])
        if rival and twins and parsed(rival.device).form and not name.form:
            usual = twins[0]
        self._add(usual, price)
        self.notes.append(
            f"{row} is taken for {usual.names[0]}, and not {_either([x for x in found if x is not usual])}."
        )
