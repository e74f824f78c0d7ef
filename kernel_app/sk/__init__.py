"""Semantic Kernel's vocabulary, in and out: contents, connectors, functions, filters and prompts."""
