"""One search, by words and by meaning, for memory, documents and functions."""
