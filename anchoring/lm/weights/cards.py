"""What a GPU of some advertised size really offers. Imports no torch."""

from dataclasses import dataclass

from anchoring.lm.weights.memory import GIB

_CONTEXT = 0.6
"""GiB that CUDA takes from each GPU before any tensor is made."""
_SMALLEST_SHARE = 0.91
"""GiB for each advertised GB on cards that keep their error correction in the same memory (T4, L4, A40)."""


@dataclass(frozen=True)
class Card:
    """The smallest and slowest common card of an advertised size."""

    name: str
    gib: float
    """The total that torch reports."""
    teraflops: float
    """The maker's peak for dense 16-bit products."""
    terabytes_per_second: float
    """The maker's memory bandwidth."""

    @property
    def free_bytes(self) -> int:
        """What a job finds free when it has the card to itself."""
        return int((self.gib - _CONTEXT) * GIB)


_CARDS = {
    16: Card("T4", 14.5, 65, 0.3),
    24: Card("L4", 21.9, 121, 0.3),
    40: Card("A100", 39.3, 312, 1.5),
    48: Card("A40", 44.3, 150, 0.7),
    80: Card("A100", 79.1, 312, 1.9),
    141: Card("H200", 139.7, 835, 4.8),
}


def card(advertised_gb: float) -> Card:
    """A size that is not listed gets the speed of the next smaller card, and a cautious share of its GB."""
    size = max((size for size in _CARDS if size <= advertised_gb), default=min(_CARDS))
    known = _CARDS[size]
    gib = max(_SMALLEST_SHARE * advertised_gb, known.gib if size < advertised_gb else 0)
    return (
        known if size == advertised_gb else Card(known.name, gib, known.teraflops, known.terabytes_per_second)
    )
