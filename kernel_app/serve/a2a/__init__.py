"""Each served team as an A2A agent. A context is a stored session, and a task is one of its runs."""
