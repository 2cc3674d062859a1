"""Looking after the store."""

from datetime import timedelta

from farm.api.session import Session
from farm.spec.errors import UsageError
from farm.store import pruning, schema
from farm.store.artifacts import resolve_artifact
from farm.store.database import Store
from farm.store.pruning import Pruned, Retention
from farm.store.tables import REVISION
from farm.targets import parse_size


class Upkeep(Session):
    def gc(
        self,
        *,
        older_than: timedelta | None = None,
        max_size: int | str | None = None,
        keep_runs: int = 2,
        dry_run: bool = False,
    ) -> Pruned:
        """Delete the oldest batches, and whatever only they needed.

        Unfinished work, pinned artifacts and the latest `keep_runs` runs of each name are always kept.
        """
        if older_than is None and max_size is None:
            raise UsageError("Say what to prune, with --older-than, --max-size or both.")
        policy = Retention(older_than, None if max_size is None else parse_size(max_size), keep_runs)
        with self.store.write(idle_seconds=600) as db:  # it works through the whole graph between statements
            pruned = pruning.prune(db, policy, dry_run)
        if not dry_run:
            pruning.shrink(self.store)
        return pruned

    def pin(self, artifact: str, *, pinned: bool = True) -> str:
        """Shield an artifact from `gc`, or stop doing so. Return its whole id."""
        with self.store.write() as db:
            found = resolve_artifact(db, artifact)
            (pruning.pin if pinned else pruning.unpin)(db, found)
        return found

    def upgrade(self) -> tuple[str, str]:
        """Migrate the store, and return its revisions before and after."""
        store = Store(self.settings.db)
        try:
            return schema.upgrade(store), REVISION
        finally:
            store.close()
