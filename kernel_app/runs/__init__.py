"""Teams, their sessions, and the runs within a session."""
