"""How a map is drawn."""

from typing import NamedTuple


class MapStyle(NamedTuple):
    """The size and the colours of a picture."""

    width: int = 1000  # before `pixel_ratio`
    height: int = 560
    pixel_ratio: float = 1.0
    background: str = "#ffffff"
    text: str = "#1d2430"
    heading: str = ""
