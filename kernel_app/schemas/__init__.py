"""JSON that models and people write: reading it, and checking it against a schema."""
