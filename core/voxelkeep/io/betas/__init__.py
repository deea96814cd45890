"""Reads single-trial betas. Start at `open_betas` in `reading.py`.

To add a format:

1. Write a function `(path, hints) -> list[Source]` that reads only the file's header. If the betas can be sliced like
   an array, return `array_sources(path, array, hints)`, as `open_npy` in `containers.py` does. Otherwise make a
   `Source` with a `read` function of your own, as `bdata.py` does.
2. List that function under the format's file endings in `READERS`, in `reading.py`.
3. Add a writer of the format to `tests/support/formats.py`, so that the tests of every format cover it too.

Masks, limits, the order of files and the wording of read errors need no code in a reader.
"""
