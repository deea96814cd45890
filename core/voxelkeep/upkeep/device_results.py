"""What the benchmark found on one device."""

from typing import NamedTuple

_AGREEMENT = 0.04  # in two-way score. Devices draw other random numbers, so networks never end quite alike.


class DeviceResult(NamedTuple):
    """A device's times and scores, by model, or else why it failed."""

    device: str
    seconds: dict[str, float]
    two_ways: dict[str, float]
    failure: str

    def agrees_with(self, other: "DeviceResult") -> bool:
        return all(abs(score - other.two_ways[name]) <= _AGREEMENT for name, score in self.two_ways.items())

    def in_words(self) -> str:
        if self.failure:
            return f"{self.device} failed. {self.failure}"
        models = [f"{name} {self.seconds[name]:.1f} s, {score:.1%} two-way" for name, score in self.two_ways.items()]
        return f"{self.device}, on simulated sessions: {'; '.join(models)}."
