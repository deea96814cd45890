"""Reads trial tables, as experiment software and spreadsheets save them. Start at `read_trial_table` in `trials.py`.

`formats.py` turns a file into rows of text, `columns.py` recognises the columns, and `rows.py` reads rows as trials.
"""
