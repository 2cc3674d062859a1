"""One module for each kind of job. Its `run(job: Job, args: T)` returns a value that encodes as JSON.

`T` is any type that msgspec can decode. A job runs in a child process, and sees the store only through `Job`.
"""

KINDS = {
    "build": "workers.jobs.build:run",
    "check": "workers.jobs.check:run",
    "export": "workers.jobs.export:run",
    "verify": "workers.jobs.verify:run",
}
