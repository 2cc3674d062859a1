"""Alembic's entry point. `farm db upgrade` hands it a connection that is inside a transaction."""

from alembic import context

from farm.store.tables import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata)
context.run_migrations()
