"""The dialogs, grouped by topic. Most are a `RequestDialog`, which is in `dialog.py`."""
