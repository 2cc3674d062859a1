"""Storing a build with its provenance and per-layer rows, and reading it back."""

from collections.abc import Iterable

from msgspec.structs import asdict
from sqlalchemy import Connection, insert, select

from farm.spec.errors import UsageError
from farm.spec.jobs import KeptBuild, sha256, target_id
from farm.spec.target import Target
from farm.store.columns import insert_new
from farm.store.tables import artifacts, layers, models, targets


def put_targets(db: Connection, specs: Iterable[Target]) -> dict[Target, str]:
    """Store the targets, and give the id of each."""
    ids = {spec: target_id(spec) for spec in set(specs)}
    if rows := [{"id": ids[spec], "accelerator": spec.accelerator, "spec": spec} for spec in ids]:
        db.execute(insert_new(db, targets), rows)
    return ids


def put_artifact(db: Connection, job: int, toolchain: str, kept: KeptBuild) -> None:
    facts = kept.build.facts
    row = {name: value for name, value in asdict(facts).items() if name in artifacts.c} | asdict(
        facts.footprint
    )
    row |= asdict(facts.timing) if facts.timing else {}
    row |= {
        "sha256": sha256(kept.build.artifact),
        "size": len(kept.build.artifact),
        "job_id": job,
        "model_sha256": kept.model,
        "target_id": put_targets(db, [kept.target])[kept.target],
        "toolchain": toolchain,
        "npu_ops": facts.npu_ops,
        "cpu_ops": facts.cpu_ops,
        "first_cycles": facts.first_cycles,
        "checked": True,
    }
    artifact = db.scalar(insert(artifacts).returning(artifacts.c.id), row)
    layer_rows = [
        asdict(layer) | {"artifact_id": artifact, "position": position, "operator_index": layer.index}
        for position, layer in enumerate(facts.layers)
    ]
    if layer_rows:
        db.execute(insert(layers), layer_rows)


def resolve_artifact(db: Connection, prefix: str) -> str:
    """The SHA-256 of the one artifact whose id starts so."""
    start = prefix.strip().lower()
    matching = select(artifacts.c.sha256).where(artifacts.c.sha256.between(start, start.ljust(64, "f")))
    found: list[str] = list(db.scalars(matching.distinct().limit(2))) if start.isalnum() else []
    if not found:
        raise UsageError(f"No artifact's id starts with {prefix!r}. List them with: farm artifacts")
    if len(found) > 1:
        raise UsageError(f"Several artifacts' ids start with {prefix!r}. Give more of the id.")
    return found[0]


def is_artifact(db: Connection, file: str) -> bool:
    return bool(db.scalar(select(artifacts.c.id).where(artifacts.c.sha256 == file).limit(1)))


def artifact_source(db: Connection, artifact: str) -> tuple[str, str, str]:
    """The blob and the name of the model that an artifact was built from, and its accelerator."""
    sources = select(models.c.sha256, models.c.name, targets.c.accelerator).join_from(artifacts, models)
    latest = sources.join(targets).where(artifacts.c.sha256 == artifact).order_by(artifacts.c.id.desc())
    blob, name, accelerator = db.execute(latest.limit(1)).one()
    return blob, name, accelerator
