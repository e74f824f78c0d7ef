"""Events have keys, parts and new types, which a reader of format 1 would take for damage.

The tables are the same, and no event is rewritten: `log/format_1.py` gives an old run its keys as it is resumed.
"""

revision = "2"
down_revision = "1"


def upgrade() -> None:
    """Alembic records the new format."""
