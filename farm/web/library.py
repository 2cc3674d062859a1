"""The store as the pages see it: never written, and handing out only what `farm get` would."""

from functools import cached_property

from farm.api.session import Session
from farm.spec.errors import FarmError
from farm.store.blobs import intact_blob
from farm.store.database import Store
from farm.store.read_only import open_read_only


class WithheldError(FarmError):
    """A file that must not be handed out."""


class Library(Session):
    @cached_property
    def store(self) -> Store:
        return open_read_only(self.settings.db)

    def refusal(self, blob: str) -> str | None:
        """Why a file cannot be downloaded, if so. A page starts no job, so an unchecked one is refused."""
        return self._refusals([blob], check=False).get(blob)

    def file(self, blob: str) -> bytes:
        if refusal := self.refusal(blob):
            raise WithheldError(refusal)
        with self.store.read() as db:
            data = intact_blob(db, blob)
        if data is None:
            raise WithheldError(
                "The stored file is damaged or missing. Building its model again restores it."
            )
        return data
