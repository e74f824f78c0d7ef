"""The session log: its events, and what is derived from them."""
