"""Run by Alembic, on the connection that `tables.migrate` gives it."""

from alembic import context

context.configure(**context.config.attributes)
context.run_migrations()
