"""Whether betas hold a response to their pictures, judged without any model. Start at `judging.py`."""
