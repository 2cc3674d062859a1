"""The views that docs/database.md promises. They hold no data, so a migration simply makes them anew."""

from sqlalchemy import Connection

from farm.records import SOURCES


def _latest_measurement(source: str) -> str:
    return f"""(
        SELECT m.cycles FROM measurements m
        WHERE m.sha256 = a.sha256 AND m.target_id = a.target_id AND m.source = '{source}'
            AND m.difference IS NULL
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
            a.npu_ops, a.cpu_ops, a.scheduled_by, a.first_cycles, a.resident_bytes, a.shared_sram_bytes,
            a.latency_ms, a.npu_ms, a.cpu_ms, a.cpu_cycles, a.unpriced,
            s.data_id, s.accuracy, s.source_accuracy, s.agreement, s.output_error
        FROM requests r
        JOIN batches b ON b.id = r.batch_id
        JOIN jobs j ON j.id = r.job_id
        LEFT JOIN targets t ON t.id = r.target_id
        {joins}
        LEFT JOIN scores s ON s.id = (
            SELECT max(own.id) FROM scores own
            WHERE own.artifact = a.sha256 AND own.data_id = coalesce(a.data_id, own.data_id)
                AND coalesce(own.source, a.model_sha256) = a.model_sha256
        )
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
_FAILED_BUILDS = """
    v_failed_checks f CROSS JOIN artifacts made
    WHERE made.sha256 = f.artifact AND made.target_id = coalesce(f.target_id, made.target_id)
"""
_BUILD_UNLESS_WITHHELD = f"""
    LEFT JOIN (
        SELECT made.job_id, min(f.error) AS error FROM {_FAILED_BUILDS} GROUP BY made.job_id
    ) w ON w.job_id = r.job_id AND NOT r.cancelled
    {_BUILD} AND w.job_id IS NULL
"""
_IS_WITHHELD = f"a.id IN (SELECT made.id FROM {_FAILED_BUILDS})"
_WHY_WITHHELD = f"(SELECT min(f.error) FROM {_FAILED_BUILDS} AND made.id = a.id)"
_TARGET_NAME = "(SELECT min(r.target_name) FROM requests r WHERE r.target_id = m.target_id)"

VIEWS = {
    # A check against another model, or for another accelerator, says nothing about the file.
    "v_failed_checks": """
        SELECT f.sha256 AS artifact, f.name, f.reason, f.created_at AS failed_at,
            'Artifact ' || substr(f.sha256, 1, 10) || ' failed the ' || f.name
                || ' check, so it is withheld. ' || f.reason AS error, f.target_id
        FROM failed_checks f
        WHERE f.standing != 'lifted' AND EXISTS (
            SELECT 1 FROM artifacts a JOIN targets t ON t.id = a.target_id
            WHERE a.sha256 = f.sha256
                AND a.model_sha256 = coalesce(f.model_sha256, a.model_sha256)
                AND t.accelerator = coalesce(f.accelerator, t.accelerator)
                AND t.id = coalesce(f.target_id, t.id)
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
        SELECT sha256 AS artifact, target_id, source, cycles, created_at AS measured_at, firmware
        FROM measurements WHERE cycles IS NOT NULL AND difference IS NULL
    """,
    "v_scores": """
        SELECT artifact, source AS model_sha256, data_id, samples, accuracy, source_accuracy, agreement,
            output_error, outputs, created_at AS scored_at
        FROM scores WHERE id IN (SELECT max(id) FROM scores GROUP BY artifact, source, data_id)
    """,
    "v_device_runs": f"""
        SELECT m.sha256 AS artifact, {_TARGET_NAME} AS target, m.target_id, m.source, m.cycles,
            m.estimated_cycles, m.estimated_by, m.cpu_cycles, m.cpu_instructions, m.arena_bytes,
            m.difference, m.firmware, m.worker, m.created_at AS measured_at
        FROM measurements m WHERE m.worker IS NOT NULL
    """,
    # Each build counts once, with the mean of its samples.
    "v_estimator_error": f"""
        SELECT {_TARGET_NAME} AS target, m.target_id, m.source, m.cycles_by,
            count(*) AS builds, CAST(sum(m.samples) AS INTEGER) AS samples, avg(m.error) AS mean_percent,
            avg(abs(m.error)) AS mean_absolute_percent, max(abs(m.error)) AS worst_percent
        FROM (
            SELECT e.target_id, c.source, e.cycles_by, c.samples, 100 * (e.cycles / c.cycles - 1) AS error
            FROM (
                SELECT artifact, target_id, source, count(*) AS samples,
                    avg(CAST(cycles AS DOUBLE PRECISION)) AS cycles
                FROM v_measurements GROUP BY artifact, target_id, source
            ) c JOIN (
                SELECT sha256, target_id, cycles_by, avg(CAST(cycles AS DOUBLE PRECISION)) AS cycles FROM (
                    SELECT sha256, target_id, cycles_by, cycles FROM artifacts
                    UNION SELECT sha256, target_id, estimated_by, estimated_cycles FROM measurements
                    WHERE estimated_by IS NOT NULL
                ) known GROUP BY sha256, target_id, cycles_by
            ) e ON e.sha256 = c.artifact AND e.target_id = c.target_id
        ) m GROUP BY m.target_id, m.source, m.cycles_by
    """,
}


def create_views(db: Connection) -> None:
    for name, query in VIEWS.items():
        db.exec_driver_sql(f"CREATE VIEW {name} AS {query}")


def drop_views(db: Connection) -> None:
    for name in reversed(VIEWS):
        db.exec_driver_sql(f"DROP VIEW IF EXISTS {name}")
