"""Fails when a library moves a private name that `whisper_ray.private` relies on."""

import inspect
import os
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import deepspeed
import pytest
import ray.train
import torch
from deepspeed.comm.torch import build_shm_op
from ray import _raylet
from ray._private import log_monitor, ray_constants, services, utils
from ray._private.runtime_env.context import RuntimeEnvContext
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply
from ray.data._internal import stats
from ray.data._internal.execution import streaming_executor, streaming_executor_state
from ray.train.v2._internal import constants
from ray.train.v2._internal.execution.scaling_policy import ScalingPolicy

from whisper_ray import private
from whisper_ray.private import ray_internals


def test_deepspeed_builds_no_shared_memory_op():
    sources = Path(deepspeed.__file__).parent.rglob("*.py")
    readers = {file.name for file in sources if b".__compatible_ops__" in file.read_bytes()}
    assert readers == {"torch.py"}
    private.skip_shared_memory_build(deepspeed)
    assert build_shm_op() is None


def test_ray_data_still_reads_the_wait_that_we_shorten():
    source = inspect.getsource(streaming_executor_state.process_completed_tasks)
    assert "timeout=WAIT_FOR_TASK_COMPLETION_TIMEOUT_S" in source


def test_ray_data_reaches_its_stats_actor_only_through_what_we_silence():
    public = {name for name in vars(stats._StatsManager) if not name.startswith("_")}
    assert public == {"gen_dataset_id_from_stats_actor", *ray_internals._REPORTS_TO_STATS_ACTOR}


def test_ray_is_kept_on_loopback(monkeypatch):
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "1")
    ray_internals.keep_ray_on_loopback()
    assert not ray_constants.ENABLE_RAY_CLUSTER
    assert os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    assert services.get_node_ip_address() in ("127.0.0.1", "::1")


def test_a_started_ray_is_found_only_while_it_listens(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    (tmp_path / "ray").mkdir()
    assert ray_internals.started_ray_address() is None
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        utils.write_ray_address(address, None)
        assert ray_internals.started_ray_address() == address
    assert ray_internals.started_ray_address() is None


def test_tensors_without_storage_take_the_cpus_kernels_and_no_memory():
    with private.tensors_without_storage():
        huge = torch.empty(2**20, 2**20)
        assert (huge @ huge).device.type == "cpu"


def test_rays_processes_leave_our_process_group():
    with ray_internals.ray_in_its_own_sessions():
        child = services.ConsolePopen(["sleep", "60"])
    try:
        assert os.getpgid(child.pid) != os.getpgid(0)
    finally:
        child.kill()


@pytest.mark.parametrize(
    ("context", "imports_ray"),
    [
        (None, False),
        ({"env_vars": {"GIVEN": "a b", "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}}, False),
        ({"env_vars": {"GIVEN": "${HOME}/a"}}, True),
        ({"command_prefix": ["export", "GIVEN=a", "&&"]}, True),
        ({"py_executable": f"env GIVEN=a {sys.executable}"}, True),
    ],
)
def test_a_worker_starts_as_rays_own_script_would_start_it(tmp_path, context, imports_ray):
    (worker := tmp_path / "worker.py").write_text(
        "import psutil, sys\n"
        "at_start = psutil.Process().environ()\n"
        "print(__name__, sys.argv, at_start.get('GIVEN'), at_start.get('GLIBC_TUNABLES'))"
    )
    words = [worker, "--node-ip-address=127.0.0.1", "--language=PYTHON"]
    if context:
        words.append(f"--serialized-runtime-env-context={RuntimeEnvContext(**context).serialize()}")
    with ray_internals.with_quick_workers():
        ours = ray_constants.SETUP_WORKER_FILENAME
    theirs = Path(services.__file__).parent / "workers" / ray_constants.SETUP_WORKER_FILENAME
    expected = subprocess.check_output([sys.executable, theirs, *words])
    done = subprocess.run([sys.executable, "-Ximporttime", ours, *words], capture_output=True)
    assert done.stdout == expected
    assert (b"ray._raylet" in done.stderr) == imports_ray


def test_the_agents_stand_in_lasts_as_long_as_the_node():
    command = [sys.executable, "-c", ray_internals._WAITS_FOR_RAYLET]
    subprocess.run(command, env={**os.environ, "RAY_RAYLET_PID": "0"}, check=True)
    with pytest.raises(subprocess.TimeoutExpired):
        subprocess.run(command, env={**os.environ, "RAY_RAYLET_PID": str(os.getpid())}, timeout=1)


def test_the_train_controller_still_has_the_hooks_that_we_use():
    for callback, hook in zip(
        ray_internals.train_callbacks(print, print),
        ("after_controller_start", "after_exception"),
        strict=True,
    ):
        assert hook in vars(type(callback)) and hasattr(type(callback).__base__, hook)


def test_ray_trains_needless_helpers_are_left_out(tmp_path):
    def callbacks(trainer):
        made = trainer(lambda: None, run_config=ray.train.RunConfig(storage_path=str(tmp_path)))
        return {type(callback).__name__ for callback in made._create_default_callbacks()}

    usual = callbacks(ray_internals.lean_trainer(False).__base__)
    assert usual - callbacks(ray_internals.lean_trainer(False)) == {"DatasetsCallback"}
    assert "PlacementGroupCleanerCallback" in usual - callbacks(ray_internals.lean_trainer(True))
    assert constants.ENABLE_PREEMPTION_WATCHER_ENV_VAR in ray_internals.UNWATCHED


def test_ray_reaches_its_autoscaler_only_through_what_we_replace():
    policy = inspect.getsource(ScalingPolicy)
    senders = ("_maybe_send_resource_request", "_send_resource_request", "_cancel_resource_request")
    assert all(f"def {name}(" in policy for name in senders)
    assert policy.count("self._coordinator_client.") == len(senders) + 1  # and one unused property
    trainer = ray_internals.lean_trainer(True).__base__
    assert "_initialize_and_run_controller(" in inspect.getsource(trainer.fit)
    assert "scaling_policy=" in inspect.getsource(trainer.fit)
    assert "= create_cluster_autoscaler(" in inspect.getsource(streaming_executor.StreamingExecutor)


def test_ray_reads_each_switch_and_the_users_own_stands(monkeypatch):
    readers = (_raylet, log_monitor, constants)
    contents = [Path(module.__file__).read_bytes() for module in readers]
    for name in ray_internals.UNWATCHED:
        assert any(name.encode() in content for content in contents), name

    monkeypatch.setenv("RAY_event_stats", "1")
    before = dict(os.environ)
    with ray_internals.unwatched():
        assert os.environ == ray_internals.UNWATCHED | before
    assert os.environ == before


NO_GPU = {"infeasible_gang_resource_requests": [{"requests": [{"resources_bundle": {"GPU": 1}}]}]}


@pytest.mark.parametrize(
    ("state", "resource", "refuses"),
    [
        ({}, "GPU", None),
        ({"autoscaler_state_version": 1}, "GPU", False),
        (NO_GPU, "GPU", True),
        (NO_GPU, "trainer", False),
        (NO_GPU | {"pending_instances": [{"instance_id": "a"}]}, "GPU", False),
        (NO_GPU | {"pending_instance_requests": [{"count": 1}]}, "GPU", False),
        (NO_GPU | {"failed_instance_requests": [{"count": 1}]}, "GPU", False),
    ],
    ids=["silent", "content", "infeasible", "another resource", "starting", "asked for", "failed"],
)
def test_an_autoscaler_refuses_only_what_is_infeasible(monkeypatch, state, resource, refuses):
    reply = GetClusterStatusReply(autoscaling_state=state)
    clients = {"head": SimpleNamespace(get_cluster_status=reply.SerializeToString)}
    monkeypatch.setattr(_raylet, "GcsClient", clients.__getitem__)
    monkeypatch.setattr(ray, "get_runtime_context", lambda: SimpleNamespace(gcs_address="head"))
    assert ray_internals.autoscaler_refuses(resource) is refuses
