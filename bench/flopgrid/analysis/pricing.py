"""Finds the name and the prices of each machine that was measured, in the user's price file or in its runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from flopgrid.analysis.offers import Offers
from flopgrid.analysis.results import Machine, Result, Source
from flopgrid.devices.catalogue import catalogue
from flopgrid.inputs.tabular import fold
from flopgrid.spec.renting import Price, Rental, rent

Prices = list[Price]


def currency_of(prices: Prices) -> str:
    return prices[0].currency if prices else "USD"


def _rows_named(names: Iterable[str], prices: Prices) -> Prices:
    """Return the rows for the first of the names that has any, however it is spaced or hyphenated."""
    for name in filter(None, names):
        exact = [price for price in prices if price.platform.casefold() == name.casefold()]
        if rows := exact or [price for price in prices if fold(price.platform) == fold(name)]:
            return rows
    return []


def _for_the_whole(machine: Machine, rows: Prices) -> Prices:
    """Return rows that name a machine as prices for all of its devices, unless they have a count of their own."""
    return [row if row.is_counted else replace(row, devices=machine.count, is_counted=True) for row in rows]


class Pricing:
    """Holds the prices of the machines in some runs. A price file beats a run's --price.

    A row may name a machine: by its run's --platform or host, or by a kind of device of which there is only one. Or it
    may name the hardware, and is then for one such device unless it says how many.
    """

    def __init__(self, sources: Iterable[Source], prices: Prices) -> None:
        self.sources = list(dict.fromkeys(sources))
        self.currency = currency_of(prices)
        self.rows = prices
        self.prices: dict[Machine, Prices] = {}
        self.places: dict[Machine, str] = {}  # each machine's name as a platform
        self.named_rows: set[Price] = set()  # those that were taken by their name, and need be no card
        self._first_sources = {source.machine: source for source in reversed(self.sources)}
        self._machines_by_platform = Counter(machine.platform for machine in self._first_sources)
        self._machines_by_device = Counter(machine.device for machine in self._first_sources)
        self.offers = Offers.of(prices)

        machines = list(reversed(self._first_sources))
        for machine in machines:
            own_name = self._own_name(machine)
            listed, listed_name = self._listed(machine, own_name)
            self.places[machine] = own_name or listed_name or machine.name
            self.prices[machine] = listed or self._of_its_run(machine)
        times_used = Counter(self.places.values())
        self.places |= {machine: machine.name for machine in machines if times_used[self.places[machine]] > 1}

    def _own_name(self, machine: Machine) -> str:
        """Return the machine's --platform, with its kind of device if another machine has that platform too."""
        sharing = self._machines_by_platform[machine.platform]
        return f"{machine.platform} {machine.device}" if machine.platform and sharing > 1 else machine.platform

    def _named(self, *names: str) -> Prices:
        """Return the rows for the first of the names that has any, and note them as used."""
        rows = _rows_named(names, self.rows)
        self.named_rows.update(rows)
        return rows

    def _listed(self, machine: Machine, own_name: str) -> tuple[Prices, str]:
        """Return the machine's prices in the file, and what the file calls it."""
        if rows := self._named(own_name, machine.platform):
            return _for_the_whole(machine, rows), rows[0].platform

        datasheet = catalogue().find(machine.hardware)
        if datasheet and (rows := self.offers.for_device(datasheet)):
            names = {row.platform for row in rows}
            return rows, names.pop() if len(names) == 1 else datasheet.short_name

        hardware = [machine.name, machine.hardware, self._first_sources[machine].environment.device.name]
        without_cores = [name.rpartition(", ")[0] for name in hardware]
        if rows := self._named(*hardware, *without_cores):
            return rows, rows[0].platform

        is_the_only_one = self._machines_by_device[machine.device] == 1
        aliases = machine.traits.aliases if machine.traits and machine.device == machine.traits.name else ()
        if is_the_only_one and (rows := self._named(machine.device, *aliases)):
            return _for_the_whole(machine, rows), rows[0].platform
        return [], ""

    def _of_its_run(self, machine: Machine) -> Prices:
        """Return the price that a run of the machine was given with --price, if it is in this currency."""
        if machine.price is None or self.currency != "USD":  # A run's --price is in dollars.
            return []
        return _for_the_whole(machine, [Price(self.places[machine], machine.price)])

    def rental_for(self, result: Result) -> Rental | None:
        """Return what must be rented to get this result. That may be more devices than it uses."""
        return rent(self.prices[result.source.machine], group_size=result.work.operation.devices)

    def price_of(self, result: Result) -> float | None:
        rental = self.rental_for(result)
        return rental.per_hour if rental else None
