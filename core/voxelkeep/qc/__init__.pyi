from .results import RunQuality as RunQuality
