from .single_trial import fit_betas as fit_betas
from .timing import check_timing as check_timing
from .timing import onsets_count_volumes as onsets_count_volumes
