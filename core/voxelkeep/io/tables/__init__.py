"""Trial tables, as experiment software and spreadsheets save them."""
