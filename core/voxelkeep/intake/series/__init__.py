"""Preprocessed time series with their events and confounds, on their way to the GLM."""
