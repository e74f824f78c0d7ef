"""The stored format, and bringing a database up to it."""

import sqlalchemy as sa

from kernel_app.errors import StoreError

FORMAT = 2
"""The id of the last migration. It covers the tables and the fields of the events in them."""

_metadata = sa.MetaData()
version = sa.Table("kernel_app_format", _metadata, sa.Column("version_num", sa.String(32)))
sessions = sa.Table(
    "kernel_app_sessions",
    _metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("team", sa.Text),
    sa.Column("source", sa.Text),
    sa.Column("owner", sa.Text),
    sa.Column("created", sa.Double),
    sa.Column("updated", sa.Double),
    sa.Column("status", sa.Text),
    sa.Column("last_seq", sa.Integer),
)
events = sa.Table(
    "kernel_app_events",
    _metadata,
    sa.Column("session", sa.Text, primary_key=True),
    sa.Column("seq", sa.Integer, primary_key=True),
    sa.Column("data", sa.Text),
)
titles = sa.Table(
    "kernel_app_titles",
    _metadata,
    sa.Column("session", sa.Text, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("title", sa.Text),
)
"""Apart from the sessions, whose rows change and so cannot be wiped one by one. A session's title has the number 0."""
shared = sa.Table(
    "kernel_app_shared",
    _metadata,
    sa.Column("owner", sa.Text, primary_key=True),
    sa.Column("team", sa.Text, primary_key=True),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("value", sa.Text),
)
session_files = sa.Table(
    "kernel_app_session_files",
    _metadata,
    sa.Column("session", sa.Text, primary_key=True),
    sa.Column("file", sa.Text, primary_key=True),
)
file_chunks = sa.Table(
    "kernel_app_file_chunks",
    _metadata,
    sa.Column("file", sa.Text, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("data", sa.LargeBinary),
)


def is_current(connection: sa.Connection) -> bool:
    """False if the database needs `migrate`. One in a newer format is refused. This only reads."""
    if not sa.inspect(connection).has_table(version.name):
        return False
    found = connection.scalar(sa.select(version.c.version_num)) or "0"
    if not found.isdecimal() or int(found) > FORMAT:
        raise StoreError(f"it is in format {found}, and this version reads up to {FORMAT}. Upgrade kernel-app.")
    return int(found) == FORMAT


def migrate(connection: sa.Connection) -> None:
    """Upgrade within the caller's transaction, which must shut out others who do the same.

    Alembic keeps its context in module globals, so a process must run one migration at a time.
    """
    if is_current(connection):
        return
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection, "version_table": version.name})
    settings.set_main_option("script_location", "kernel_app.store:migrations")
    command.upgrade(settings, str(FORMAT))
