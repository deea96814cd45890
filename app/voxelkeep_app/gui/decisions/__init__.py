"""The dialogs in which an operator decides, corrects and undoes, and the menu that opens them."""
