"""The window. `MainWindow` holds a `StudyView`, whose pages are the `panels`. They all read from one `LiveStudy`."""
