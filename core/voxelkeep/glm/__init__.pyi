from .responsiveness import response_z_of_betas as response_z_of_betas
from .responsiveness import response_z_of_series as response_z_of_series
from .responsiveness import responsive_voxels as responsive_voxels
from .single_trial import SingleTrialGLM as SingleTrialGLM
from .timing import Timing as Timing
