"""The window. `MainWindow` holds a `StudyView`, whose tabs are the `panels`. They all read from one `LiveStudy`."""
