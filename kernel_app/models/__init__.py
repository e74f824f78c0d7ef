"""Requests, replies, and the protocols that carry them."""
