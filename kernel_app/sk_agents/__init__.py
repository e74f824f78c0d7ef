"""Semantic Kernel's agent API on top of teams: threads, its group chat, and its own agents and strategies."""
