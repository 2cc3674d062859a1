"""The views that docs/database.md promises. They hold no data, so a migration simply makes them anew."""

from sqlalchemy import Connection

from farm.records import SOURCES


def _latest_measurement(source: str) -> str:
    return f"""(
        SELECT m.cycles FROM measurements m
        WHERE m.sha256 = a.sha256 AND m.target_id = a.target_id AND m.source = '{source}'
        ORDER BY m.id DESC LIMIT 1
    ) AS {source}_cycles"""


def _requests(status: str, error: str, joins: str) -> str:
    """A row for each request to build or tune. `joins` gives the build whose figures it has, as `a`."""
    return f"""
        SELECT r.id AS request_id, b.id AS run_id, b.name AS run, b.created_at AS requested_at,
            r.model_name AS model, r.target_name AS target, t.accelerator, r.kind AS mode, r.options,
            CASE WHEN r.cancelled THEN 'cancelled' ELSE {status} END AS status, {error} AS error,
            r.model_sha256, r.target_id, j.toolchain, a.sha256 AS artifact, a.id AS build_id,
            a.cycles, a.cycles_by, {", ".join(map(_latest_measurement, SOURCES))},
            a.sram_bytes, a.arena_bytes, a.fast_scratch_bytes, a.flash_bytes, a.reserve_bytes,
            a.npu_ops, a.cpu_ops, a.scheduled_by
        FROM requests r
        JOIN batches b ON b.id = r.batch_id
        JOIN jobs j ON j.id = r.job_id
        LEFT JOIN targets t ON t.id = r.target_id
        {joins}
        WHERE r.kind IN ('build', 'tune')
    """


def _latest_requests(status: str, error: str, condition: str) -> str:
    """The latest of those rows for each artifact that meets a condition, by each of its names and estimators.

    These do not select from `v_results`: through its joins, PostgreSQL reads every layer to find the slowest.
    """
    return f"""
        {_requests(status, error, _BUILD)} AND r.id IN (
            SELECT max(r.id) FROM requests r JOIN artifacts a ON a.job_id = r.job_id
            WHERE NOT r.cancelled AND {condition}
            GROUP BY a.sha256, a.cycles_by, r.model_name, r.target_name, r.target_id
        )
    """


_BUILD = "LEFT JOIN artifacts a ON a.job_id = r.job_id AND NOT r.cancelled"
_BUILD_UNLESS_WITHHELD = f"""
    LEFT JOIN (
        SELECT made.job_id, min(f.error) AS error
        FROM v_failed_checks f CROSS JOIN artifacts made WHERE made.sha256 = f.artifact GROUP BY made.job_id
    ) w ON w.job_id = r.job_id AND NOT r.cancelled
    {_BUILD} AND w.job_id IS NULL
"""
_IS_WITHHELD = "a.sha256 IN (SELECT artifact FROM v_failed_checks)"
_WHY_WITHHELD = "(SELECT min(f.error) FROM v_failed_checks f WHERE f.artifact = a.sha256)"

VIEWS = {
    # A check against another model, or for another accelerator, says nothing about the file.
    "v_failed_checks": """
        SELECT f.sha256 AS artifact, f.name, f.reason, f.created_at AS failed_at,
            'Artifact ' || substr(f.sha256, 1, 10) || ' failed the ' || f.name
                || ' check, so it is withheld. ' || f.reason AS error
        FROM failed_checks f
        WHERE f.standing != 'lifted' AND EXISTS (
            SELECT 1 FROM artifacts a JOIN targets t ON t.id = a.target_id
            WHERE a.sha256 = f.sha256
                AND a.model_sha256 = coalesce(f.model_sha256, a.model_sha256)
                AND t.accelerator = coalesce(f.accelerator, t.accelerator)
        )
    """,
    "v_results": _requests(
        "CASE WHEN w.job_id IS NULL THEN j.state ELSE 'failed' END",
        "coalesce(w.error, j.error)",
        _BUILD_UNLESS_WITHHELD,
    ),
    "v_artifacts": _latest_requests("j.state", "j.error", f"NOT {_IS_WITHHELD}"),
    "v_withheld": _latest_requests("'failed'", _WHY_WITHHELD, _IS_WITHHELD),
    "v_layers": """
        SELECT a.artifact, a.model, a.target, a.cycles_by, a.build_id, l.position, l.subgraph,
            l.operator_index, l.operator, l.name, l.input_shape, l.output_shape, l.macs, l.cycles,
            l.sram_bytes, l.bound, l.block, l."cascade"
        FROM v_artifacts a JOIN layers l ON l.artifact_id = a.build_id
    """,
    "v_runs": """
        SELECT run_id, run, requested_at, count(*) AS results,
            count(CASE WHEN status = 'ok' THEN 1 END) AS ok,
            count(CASE WHEN status = 'no_fit' THEN 1 END) AS no_fit,
            count(CASE WHEN status = 'failed' THEN 1 END) AS failed
        FROM v_results WHERE run IS NOT NULL GROUP BY run_id, run, requested_at
    """,
    "v_measurements": """
        SELECT sha256 AS artifact, target_id, source, cycles, created_at AS measured_at FROM measurements
    """,
}


def create_views(db: Connection) -> None:
    for name, query in VIEWS.items():
        db.exec_driver_sql(f"CREATE VIEW {name} AS {query}")


def drop_views(db: Connection) -> None:
    for name in reversed(VIEWS):
        db.exec_driver_sql(f"DROP VIEW IF EXISTS {name}")
