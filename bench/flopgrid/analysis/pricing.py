"""Finds each machine's name and price in the user's price file, or in its runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from flopgrid.analysis.offers import Offers
from flopgrid.analysis.results import Machine, Source
from flopgrid.devices.catalogue import catalogue
from flopgrid.inputs.tabular import fold
from flopgrid.spec.prices import Price

Prices = dict[str, Price]  # by platform, in lower case


def _offer_for(names: Iterable[str], prices: Prices) -> Price | None:
    """The first of the names that has one, however it is spaced or hyphenated."""
    folded = {fold(price.platform): price for price in prices.values()}
    return next(filter(None, (prices.get(name.casefold()) or folded.get(fold(name)) for name in names if name)), None)


class Pricing:
    """A price file beats a run's --price. It may name a platform by the run's --platform or host, by the hardware, or
    by a kind of device of which there is only one."""

    def __init__(self, sources: Iterable[Source], prices: Prices) -> None:
        self.sources = list(dict.fromkeys(sources))
        self.currency = next((price.currency for price in prices.values()), "USD")
        self.offers: dict[Machine, Price] = {}
        self.places: dict[Machine, str] = {}  # each machine's name as a platform
        firsts = {source.machine: source for source in reversed(self.sources)}
        devices, platforms = Counter(m.device for m in firsts), Counter(m.platform for m in firsts)
        listed = Offers.of(prices).by_device
        for machine, source in reversed(firsts.items()):
            own = machine.platform
            if own and platforms[own] > 1:
                own = f"{own} {machine.device}"
            entry = catalogue().find(machine.hardware)
            offer = _offer_for((own, machine.platform), prices) or (listed.get(entry.names[0]) if entry else None)
            names = [machine.name, machine.hardware, source.environment.device.name]
            names += [name.rpartition(", ")[0] for name in names]  # a CPU's, without its cores
            if devices[machine.device] == 1:
                names.append(machine.device)
                if machine.traits and machine.device == machine.traits.name:
                    names += machine.traits.aliases
            if offer := offer or _offer_for(names, prices):
                self.offers[machine] = offer
            self.places[machine] = own or (offer.platform if offer else machine.name)

    def price_of(self, source: Source) -> float | None:
        if offer := self.offers.get(source.machine):
            return offer.per_hour
        return source.price if self.currency == "USD" else None  # as --price is

    def rented(self) -> Prices:
        """Every platform that has a price, from the file or from its run."""
        found: Prices = {}
        for source in self.sources:
            place, price = self.places[source.machine], self.price_of(source)
            if price is not None:
                found.setdefault(place, self.offers.get(source.machine) or Price(place, price))
        return found
