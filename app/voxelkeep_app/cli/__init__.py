"""The command line. Each module is a group of commands, which `main.py` registers in the order of `--help`.

A command's docstring is its help text. Commands reach the engine through its packages (`display.size`), which load
their modules at first use, so that `--help` is quick.
"""
