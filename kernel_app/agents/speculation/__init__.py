"""`speculate`: sending a request before it is known to be needed."""
