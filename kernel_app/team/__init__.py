"""A tree of agents, checked and ready to hold conversations."""
