"""What is derived from a session's log, and the protocol of the store that keeps it."""
