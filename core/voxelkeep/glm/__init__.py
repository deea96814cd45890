"""Single-trial betas from time series. It takes arrays and returns arrays, and never sees what a picture is."""
