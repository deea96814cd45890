from .scores import Metric as Metric
from .scores import Score as Score
