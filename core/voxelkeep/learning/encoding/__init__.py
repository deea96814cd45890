"""The numerical work behind `EncodingModel`. Start at `fitting.fit_encoding_model`.

statistics         the sufficient statistics of the betas, PCA of the features, and their compression to pseudo-trials
receptive_fields   kernel ridge regression under each Gaussian window, and each voxel's posterior over the windows
regression         the fit to one set of images: its noise covariance, leave-one-out correction and whitened axes
fitting            cross-validation of the hyperparameters, calibration, and the decoder that results
"""
