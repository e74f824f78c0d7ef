"""Session logs in SQLite or PostgreSQL. Nothing here imports Semantic Kernel."""
