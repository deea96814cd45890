from .ceiling import NoiseCeiling as NoiseCeiling
from .ceiling import noise_ceiling as noise_ceiling
from .retrieval import retrieval_accuracy as retrieval_accuracy
from .scores import Estimate as Estimate
from .scores import Metric as Metric
from .scores import Score as Score
