"""Sessions: adding, previewing and checking them, the operator's decisions about them, and the images' splits."""
