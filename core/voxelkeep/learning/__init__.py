"""Models that tell which image a brain response belongs to. Start at `EncodingModel` and `ContinualNetwork`.

encoding_model, encoding/      the linear model: ridge regression with a receptive field for each voxel
continual_network, networks/   the MLP and DFT networks; DCL is in networks/dcl.py, and AFM in networks/afm.py
estimator, factory             what the two estimators share, and how a study trains and restores them
decoders                       the trained models as torch modules, whose weights a version stores
recipes                        every setting, with its label, range and help
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
