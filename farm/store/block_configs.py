"""Block-config records, which serve every model that has a layer with their signature."""

from collections.abc import Sequence

from sqlalchemy import Connection, select

from farm.spec.jobs import BlockRecord, sha256
from farm.store.columns import chunks, insert_new
from farm.store.tables import block_configs


def find_block_records(db: Connection, toolchain: str, signatures: Sequence[bytes]) -> list[bytes | None]:
    keys = [_key(toolchain, signature) for signature in signatures]
    records = select(block_configs.c.key, block_configs.c.record)
    found = {
        row.key: row.record
        for chunk in chunks(set(keys))
        for row in db.execute(records.where(block_configs.c.key.in_(chunk)))
    }
    return [found.get(key) for key in keys]


def put_block_records(db: Connection, toolchain: str, records: Sequence[BlockRecord]) -> None:
    by_key = {_key(toolchain, record.signature): record for record in records}
    rows = [
        {"key": key, "toolchain": toolchain, "signature": by_key[key].signature, "record": by_key[key].record}
        for key in sorted(by_key)  # in one order, so that two writers cannot deadlock
    ]
    if rows:
        db.execute(insert_new(db, block_configs), rows)


def _key(toolchain: str, signature: bytes) -> str:
    return sha256(toolchain.encode() + signature)
