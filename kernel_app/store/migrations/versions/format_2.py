"""Events have keys, parts and new types, which a reader of format 1 would take for damage.

Titles, files and the state that sessions share have tables. No event is rewritten:
`log/format_1.py` gives an old run its keys as it is resumed.
"""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.create_table(
        "kernel_app_titles",
        sa.Column("session", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("title", sa.Text, nullable=False),
    )
    op.execute("INSERT INTO kernel_app_titles SELECT id, 0, title FROM kernel_app_sessions WHERE title != ''")
    with op.batch_alter_table("kernel_app_sessions") as sessions:
        sessions.drop_column("title")
    op.create_table(
        "kernel_app_shared",
        sa.Column("owner", sa.Text, primary_key=True),
        sa.Column("team", sa.Text, primary_key=True),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("value", sa.Text, nullable=False),
    )
    op.create_table(
        "kernel_app_session_files",
        sa.Column("session", sa.Text, primary_key=True),
        sa.Column("file", sa.Text, primary_key=True),
    )
    op.create_index("kernel_app_session_files_file", "kernel_app_session_files", ["file"])
    op.create_table(
        "kernel_app_file_chunks",
        sa.Column("file", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
