"""The short form of benchmarks/faults.py."""

from examples.models import autoencoder, keyword_spotter, resnet
from farm import Farm
from farm.spec.options import BuildOptions, TuneOptions
from farm.spec.request import Model
from farm.submission import build_request
from farm.targets import named_target
from tests.conftest import start_or_skip
from tests.support.faults import run_with_faults
from tests.support.services import Postgres


def test_a_farm_that_keeps_failing_gives_the_artifacts_of_a_quiet_local_run(redis_server, tmp_path):
    target = named_target("ethos-u55-128")
    tuned = [Model(make.__name__, make()) for make in (resnet, keyword_spotter)]
    built = [Model(f"autoencoder{seed}", autoencoder(seed)) for seed in range(40)]
    requests = [build_request(model, target, TuneOptions()) for model in tuned]
    requests += [build_request(model, target, BuildOptions()) for model in built]
    with Farm(concurrency=2) as quiet:
        expected = [result.artifact for result in quiet.run(requests)]
    with start_or_skip(Postgres) as postgres:
        results, _, results_per_job, endings = run_with_faults(
            requests, postgres, redis_server, tmp_path, seed=1, rounds=1, lease=2
        )
    assert all(expected)
    assert [result.artifact for result in results] == expected
    assert set(results_per_job) == {1}
    assert endings["lost"]
