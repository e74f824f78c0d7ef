"""Session logs in SQLite or PostgreSQL."""
