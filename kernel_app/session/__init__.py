"""One conversation: its runs, their results and their streams."""
