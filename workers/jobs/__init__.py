"""One module for each kind of job. Its `run(job: Job, args: T)` returns a value that encodes as JSON.

`T` is any type that msgspec can decode. A job runs in a child process, and sees the store only through `Job`.
"""

KINDS = {
    "build": "workers.jobs.build:run",
    "check": "workers.jobs.check:run",
    "export": "workers.jobs.export:run",
    "identify": "workers.jobs.identify:run",
    "inspect": "workers.jobs.inspect:run",
    "tune": "workers.jobs.tune:run",
    "together": "workers.jobs.together:run",
    "berth": "workers.jobs.tune_stages:run_berth",
    "lower": "workers.jobs.tune_stages:run_lower",
    "block-configs": "workers.jobs.tune_stages:run_block_configs",
    "weigh": "workers.jobs.tune_stages:run_weigh",
    "cascade": "workers.jobs.tune_stages:run_cascade",
    "codegen": "workers.jobs.tune_stages:run_codegen",
    "vela": "workers.jobs.tune_stages:run_vela",
    "check-candidate": "workers.jobs.tune_stages:run_check",
    "measure": "workers.jobs.measure:run",
    "self-test": "workers.jobs.export:run_self_test",
    "device-run": "workers.devices.job:run",
    "withhold": "workers.jobs.measure:run_withhold",
    "usage": "workers.jobs.usage:run",
    "run": "workers.jobs.evaluate:run_samples",
    "run-chunk": "workers.jobs.evaluate:run_samples_chunk",
    "eval": "workers.jobs.evaluate:run_eval",
    "eval-chunk": "workers.jobs.evaluate:run_eval_chunk",
    "verify": "workers.jobs.verify:run",
}
