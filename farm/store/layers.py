"""Reading per-layer rows. A build is a row of `artifacts`."""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Column, Connection, func, select

from farm.records import LayerCost
from farm.spec.build import Layer, Placement
from farm.store.columns import chunks
from farm.store.tables import artifacts, layers


def _columns(fields: Iterable[str]) -> list[Column[Any]]:
    return [layers.c["operator_index" if field == "index" else field] for field in fields]


def layers_of(db: Connection, build: int) -> tuple[Layer, ...]:
    query = select(*_columns(Layer.__struct_fields__)).where(layers.c.artifact_id == build)
    return tuple(Layer(*row) for row in db.execute(query.order_by(layers.c.position)))


def layer_costs(db: Connection, builds: Iterable[int]) -> defaultdict[int, list[LayerCost]]:
    costs = defaultdict(list)
    query = select(layers.c.artifact_id, *_columns(LayerCost.__struct_fields__))
    query = query.order_by(layers.c.artifact_id, layers.c.position)
    for chunk in chunks(builds):
        for build, *fields in db.execute(query.where(layers.c.artifact_id.in_(chunk))).all():
            costs[build].append(LayerCost(*fields))
    return costs


def placements_of(db: Connection, builds: Iterable[int]) -> dict[int, tuple[Placement, ...]]:
    query = select(artifacts.c.id, artifacts.c.placements)
    return {
        build: placements
        for chunk in chunks(builds)
        for build, placements in db.execute(query.where(artifacts.c.id.in_(chunk)))
    }


def slowest_layers(db: Connection, builds: Iterable[int], limit: int) -> list[tuple[int, Layer]]:
    """The slowest layers of these builds, slowest first, each with its build.

    They all lie in the `limit` builds whose own slowest layers are slowest, and are no quicker than the
    last of those. So an index lookup for each build replaces a pass over every layer.
    """
    slowest = select(func.max(layers.c.cycles)).where(layers.c.artifact_id == artifacts.c.id)
    query = select(func.coalesce(slowest.scalar_subquery(), 0), artifacts.c.id)
    peaks = heapq.nlargest(
        limit,
        (
            tuple(row)
            for chunk in chunks(builds)
            for row in db.execute(query.where(artifacts.c.id.in_(chunk)))
        ),
    )
    floor = peaks[-1][0] if len(peaks) == limit else 0
    rows = select(layers.c.artifact_id, *_columns(Layer.__struct_fields__)).where(layers.c.cycles >= floor)
    rows = rows.order_by(layers.c.cycles.desc(), layers.c.artifact_id, layers.c.position).limit(limit)
    found = [
        (build, Layer(*fields))
        for chunk in chunks(build for _, build in peaks)
        for build, *fields in db.execute(rows.where(layers.c.artifact_id.in_(chunk)))
    ]
    return heapq.nlargest(limit, found, key=lambda pair: pair[1].cycles)
