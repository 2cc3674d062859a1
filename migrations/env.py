"""Alembic's entry point. `farm db upgrade` hands it a connection that is inside a transaction."""

from alembic import context

from farm.store.tables import REVISION, metadata
from farm.store.views import create_views, drop_views

db = context.config.attributes["connection"]
context.configure(connection=db, target_metadata=metadata)
drop_views(db)
context.run_migrations()
if context.get_context().get_current_revision() == REVISION:
    create_views(db)
