from .results import Problem as Problem
from .results import RunQuality as RunQuality
from .results import SignalResult as SignalResult
from .signal import signal_test as signal_test
