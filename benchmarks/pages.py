"""Time each page of `farm serve` on the store of 10,000 artifacts that `benchmarks.queries` makes.

    python -m benchmarks.pages

Requests go to the WSGI application in this process. The figure is the median wall-clock time of five.
"""

import statistics
import timeit

from benchmarks.queries import RUNS, SOME_ID, filled_stores
from farm import Farm

PATHS = [
    "/",
    f"/runs/{RUNS}",
    "/changes/5000/5200",
    "/results/5000",
    f"/artifacts/{SOME_ID}",
    "/models",
    "/model?name=model7",
    "/queue",
    "/search?q=model1",
    f"/search?q={SOME_ID}",
]


def seconds(url: str) -> list[float]:
    client = Farm(url).web_app().test_client()

    def get(path: str) -> None:
        assert client.get(path).status_code == 200, path

    return [
        statistics.median(timeit.repeat(lambda p=path: get(p), "gc.enable()", number=1)) for path in PATHS
    ]


def main() -> None:
    with filled_stores() as (urls, _):
        print("SQLite  PostgreSQL  page")
        for sqlite, postgresql, path in zip(*map(seconds, urls), PATHS, strict=True):
            print(f"{sqlite:5.2f}s  {postgresql:9.2f}s  {path}")


if __name__ == "__main__":
    main()
