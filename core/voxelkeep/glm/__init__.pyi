from .single_trial import SingleTrialGLM as SingleTrialGLM
from .timing import Timing as Timing
