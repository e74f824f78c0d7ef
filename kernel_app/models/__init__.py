"""Model services, and the requests and replies that they trade in."""
