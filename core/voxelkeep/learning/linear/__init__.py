"""The linear decoder: an encoding model with a model of the noise. Start at `learn` in `fitting.py`."""
