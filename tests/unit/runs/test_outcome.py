"""What a run's result says of it."""

from whisper_ray.runs.outcome import bottleneck


def test_a_run_says_whether_data_was_its_limit():
    first = {"seconds": 9, "data_wait": 8, "data_seconds": 1}  # which waits for the stream's start
    for wait, limit in [(0.0, "compute"), (1.0, "data")]:
        row = {"seconds": 0.5 + wait, "data_wait": wait, "data_seconds": 1.5}
        assert bottleneck([first, row]) == {"limited_by": limit, "data_cpus_per_trainer": 3}
