"""Which ways the tests of the author's Lua have gone. The sandbox reports that."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from migrate.lua.contents import as_list
from migrate.lua.index import Index

_STEPS_OF_A_ROUND_NUMBER = 256


@dataclass(frozen=True, order=True)
class Site:
    file: str
    line: int
    start: float
    text: str
    # `branch`, `loop`, or `mask` for a function on tensors that is made of pieces.
    kind: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: `{self.text}`"


@dataclass
class Sighting:
    outcomes: set[bool] = field(default_factory=set)
    # Some of the pairs of numbers that it compared. For a mask: the largest element, and the bound.
    pairs: dict[tuple[float, float], None] = field(default_factory=dict)
    # Whether the two sides have been equal.
    was_tied: bool = False


class Coverage(dict[Site, Sighting]):
    @staticmethod
    def reported(records: object, index: Index) -> Coverage:
        found = Coverage()
        for record in as_list(records):
            assert isinstance(record, dict)
            place = record["place"]
            start = place["start"] + record["site"] % 1
            site = Site(
                index.shown(Path(place["file"])), place["line"], start, place["text"], place["kind"]
            )
            outcomes = {
                outcome for outcome, key in ((True, "held"), (False, "failed")) if key in record
            }
            pairs = dict.fromkeys((a, b) for a, b in record["pairs"] or ())
            found.add(site, Sighting(outcomes, pairs, "tied" in record))
        return found

    @staticmethod
    def of_all(parts: Iterable[Coverage]) -> Coverage:
        found = Coverage()
        for part in parts:
            for site, sighting in part.items():
                found.add(site, sighting)
        return found

    def within(self, functions: Iterable[tuple[str, range]]) -> Coverage:
        """The sites in these files and lines."""
        return Coverage(
            {
                site: x
                for site, x in self.items()
                for file, lines in functions
                if site.file == file and site.line in lines
            }
        )

    def add(self, site: Site, sighting: Sighting) -> None:
        own = self.setdefault(site, Sighting())
        own.outcomes |= sighting.outcomes
        own.pairs |= sighting.pairs
        own.was_tied |= sighting.was_tied

    def varies(self, site: Site) -> bool:
        """A test whose numbers are the same on every probe is one of the settings or the ranks."""
        return site.kind == "mask" or len(self[site].pairs) != 1

    def open_sites(self) -> list[Site]:
        """Those that have gone only one way, though they depend on the probe."""
        return sorted(site for site, x in self.items() if len(x.outcomes) < 2 and self.varies(site))

    def untied_sites(self) -> list[Site]:
        """Those that compare values with a round number, and have never found them equal.

        Real data lands on such a kink, and there the author's slope need not be autograd's.
        """
        found = []
        for site, sighting in self.items():
            pairs = sighting.pairs
            is_on_values = site.kind == "mask" or any(x % 1 for pair in pairs for x in pair)
            is_round = any(all(_is_round(pair[side]) for pair in pairs) for side in (0, 1))
            is_kink = site.kind != "loop" and pairs and is_on_values and is_round
            if is_kink and self.varies(site) and not sighting.was_tied:
                found.append(site)
        return sorted(found)

    def differing_from(self, other: Coverage) -> list[Site]:
        """Those that compared other numbers in the two runs."""
        return sorted(x for x in {*self, *other} if self._numbers(x) != other._numbers(x))

    def _numbers(self, site: Site) -> list[float]:
        pairs = self[site].pairs if site in self else {}
        return [x for pair in pairs for x in pair if not math.isnan(x)]

    def adds_to(self, known: Coverage) -> bool:
        return any(
            site not in known
            or x.outcomes - known[site].outcomes
            or (x.was_tied and not known[site].was_tied)
            for site, x in self.items()
        )


def _is_round(number: float) -> bool:
    return number * _STEPS_OF_A_ROUND_NUMBER % 1 == 0
