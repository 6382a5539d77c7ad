"""Ray's private names and switches, each with the reason why no public one serves."""

import os
import socket
import sys
import time
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from pathlib import Path
from subprocess import list2cmdline
from typing import Any
from weakref import WeakKeyDictionary

from whisper_ray import process

_SHORTEST_ROUND_S, _LONGEST_ROUND_S, _RESTED_SHARE = 0.02, 0.5, 1 / 12
_REPORTS_TO_STATS_ACTOR = (
    "update_execution_metrics",
    "update_iteration_metrics",
    "register_dataset_to_stats_actor",
)
_AGENT_PORTS = ("metrics-agent-port", "metrics_export_port", "dashboard_agent_listen_port")
_WAITS_FOR_RAYLET = (
    "import os, time\nwhile os.getppid() == int(os.environ['RAY_RAYLET_PID']): time.sleep(1)"
)

UNWATCHED = {
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # a process, and no one drains this node
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_event_stats": "0",
    "RAY_enable_timeline": "0",
    "RAY_io_context_event_loop_lag_collection_interval_ms": "-1",
    "RAY_LOG_MONITOR_MANY_FILES_THRESHOLD": "0",  # it then looks for new logs less often
}
"""Records that only a dashboard would read. On a CPU, keeping them stalls a trainer's threads."""

USUAL_PRIORITY = {"RAY_worker_niceness": "0"}
"""Ray runs workers at nice 15, so every wake-up of its daemons stalls a trainer's threads."""

LOW_PRIORITY = {"RAY_worker_niceness": "15"}
"""Ray's own again, for a task that would inherit a trainer's."""


def started_ray_address() -> str | None:
    """The address that `ray start` left, if its Ray still runs.

    `ray.init` would retry a stale address for minutes, and `address="auto"` would join the private
    Ray of another run, which ends when that run does.
    """
    from ray._private import services

    address = services.find_bootstrap_address(None)
    if not address:
        return None
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=2).close()
    except OSError:
        return None
    return str(address)


def without_ray_api_server() -> AbstractContextManager[None]:
    """With the dashboard off, that process only runs the usage module.

    Even with reporting off, the module asks three cloud metadata addresses where it is.
    """
    from ray._private.node import Node

    return process.replaced(Node, "start_api_server", lambda node, **options: None)


def without_ray_autoscaler() -> AbstractContextManager[None]:
    """`ray.init` starts its process even where no node can be added, and has no switch for that."""
    from ray._private.node import Node

    return process.replaced(Node, "start_monitor", lambda node: None)


def with_quick_workers() -> AbstractContextManager[None]:
    """`ray.init` takes no other script to start workers with. Ours says why it is wanted."""
    from ray._private import ray_constants

    script = str(Path(__file__).with_name("setup_worker.py"))
    return process.replaced(ray_constants, "SETUP_WORKER_FILENAME", script)


def without_ray_dashboard_agent() -> AbstractContextManager[None]:
    """A node waits for an agent that serves only a dashboard, and needs a process in its place."""
    from ray._private import services

    start = services.start_ray_process
    stand_in = list2cmdline([sys.executable, "-I", "-S", "-c", _WAITS_FOR_RAYLET])
    flags = [f"--dashboard_agent_command={stand_in}", *(f"--{port}=-1" for port in _AGENT_PORTS)]

    def start_without(command: list[str], kind: str, **options: Any) -> Any:
        return start(command + flags * (kind == "raylet"), kind, **options)  # the last flag counts

    return process.replaced(services, "start_ray_process", start_without)


def unwatched() -> AbstractContextManager[None]:
    """For a Ray started meanwhile. What the user has set stands."""
    return process.environment(**{k: v for k, v in UNWATCHED.items() if k not in os.environ})


def keep_ray_on_loopback() -> None:
    """Ray reads its switch for this once, on import, which may be over by now."""
    from ray._private import ray_constants

    os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"
    ray_constants.ENABLE_RAY_CLUSTER = False


def ray_network_restored() -> AbstractContextManager[None]:
    """After `keep_ray_on_loopback`, a Ray that the caller starts must reach other nodes again."""
    from ray._private import ray_constants

    return process.replaced(ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)


@cache
def pace_ray_data() -> None:
    """Ray Data's scheduler rests only while a task runs, so under back-pressure it spins.

    It does so in the trainer's process, holding the GIL, and can double the time of an update.
    While tasks do run it rests too long, and a CPU whose task has ended idles meanwhile. So a round
    lasts for a share of the time since a task last began or gave a result.
    """
    from ray.data._internal.execution import streaming_executor_state
    from ray.data._internal.execution.streaming_executor import StreamingExecutor

    streaming_executor_state.WAIT_FOR_TASK_COMPLETION_TIMEOUT_S = _SHORTEST_ROUND_S
    step = StreamingExecutor._scheduling_loop_step

    moves: WeakKeyDictionary[Any, tuple[int, float]] = WeakKeyDictionary()  # a count, and its time

    def paced(executor: Any, topology: Any) -> bool:
        began = time.monotonic()
        if not step(executor, topology):
            return False
        metrics = [operator.metrics for operator in topology]
        count = sum(m.num_tasks_submitted + m.num_task_outputs_generated for m in metrics)
        if executor not in moves or moves[executor][0] != count:
            moves[executor] = count, began
        length = max(_SHORTEST_ROUND_S, _RESTED_SHARE * (began - moves[executor][1]))
        time.sleep(max(0.0, began + min(length, _LONGEST_ROUND_S) - time.monotonic()))
        return True

    StreamingExecutor._scheduling_loop_step = paced


@cache
def silence_ray_data() -> None:
    """Where Ray collects no metrics, Ray Data would still start a process and send it its own."""
    from ray.data._internal.stats import _StatsManager

    if os.environ.get("RAY_enable_metrics_collection") == "0":  # noqa: SIM112
        _StatsManager.gen_dataset_id_from_stats_actor = lambda: uuid.uuid4().hex
        for name in _REPORTS_TO_STATS_ACTOR:
            setattr(_StatsManager, name, lambda *_, **__: None)


@cache
def never_scale_ray_data() -> None:
    """Each dataset would wait for a process to grant it CPUs, and keep asking that for more."""
    import ray
    from ray.data import ExecutionResources
    from ray.data._internal.cluster_autoscaler import ClusterAutoscaler
    from ray.data._internal.execution import streaming_executor

    class Fixed(ClusterAutoscaler):
        def __init__(self, *_: Any, **__: Any) -> None:
            self._total = ExecutionResources.from_resource_dict(ray.cluster_resources())

        def get_total_resources(self) -> ExecutionResources:
            return self._total

        def try_trigger_scaling(self) -> None:
            """No node can be added."""

        def on_executor_shutdown(self) -> None:
            """It holds nothing."""

    streaming_executor.create_cluster_autoscaler = Fixed


def ray_in_its_own_sessions() -> AbstractContextManager[Any]:
    """`timeout` and batch schedulers signal a whole process group, and would end Ray in mid-save.

    On Linux its processes still die with their parent.
    """
    from ray._private import services

    apart = partial(services.ConsolePopen, start_new_session=True)
    return (
        process.replaced(services, "ConsolePopen", apart)
        if sys.platform == "linux"
        else nullcontext()
    )


def train_callbacks(
    on_start: Callable[[Any], None], on_failure: Callable[[str], None]
) -> list[Any]:
    """Ray Train has no public way to end a run, or to refuse one retry. Its controller has one.

    Both functions run in the controller. The first is given its actor.
    """
    import ray
    from ray.train import UserCallback
    from ray.train.v2._internal.execution.callback import ControllerCallback

    class Callback(ControllerCallback):
        def after_controller_start(self, train_run_context: Any) -> None:
            on_start(ray.get_runtime_context().current_actor)

    class Failures(UserCallback):
        def after_exception(self, run_context: Any, worker_exceptions: dict[int, Any]) -> None:
            on_failure("\n".join(f"{type(e).__name__}: {e}" for e in worker_exceptions.values()))

    return [Callback(), Failures()]


def without_synchronisation() -> Any:
    """A callback for a lone worker. Ray Train would start a process for it to meet others in."""
    from ray.train.v2._internal.execution.callback import ControllerCallback

    class Nowhere:
        def options(self, **_: Any) -> "Nowhere":
            return self

        remote = options

    class Callback(ControllerCallback):
        def after_controller_start(self, train_run_context: Any) -> None:
            from ray.train.v2._internal.execution.worker_group import state, worker_group

            worker_group.SynchronizationActor = Nowhere()  # this process serves no other run
            state._shutdown_sync_actor = lambda actor: None

    return Callback()


def lean_trainer(on_private_ray: bool) -> Any:
    """Ray Train's trainer, without helpers that each cost a process and two seconds to start.

    One hands out dataset shards, and we make our own streams. On a Ray that ends with this command
    there is also nothing to clean up after it, and no autoscaler to tell of the workers.
    """
    from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
    from ray.train.v2._internal.callbacks.placement_group_callback import (
        PlacementGroupCleanerCallback,
    )
    from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    needless = (DatasetsCallback, *[PlacementGroupCleanerCallback] * on_private_ray)

    class Unannounced(FixedScalingPolicy):
        def _send_resource_request(self) -> None:
            """It would start the process that speaks to the autoscaler."""

        _maybe_send_resource_request = _cancel_resource_request = _send_resource_request

    class Trainer(DataParallelTrainer):
        def _initialize_and_run_controller(self, **arguments: Any) -> Any:
            if on_private_ray:
                arguments["scaling_policy"] = Unannounced(self.scaling_config)
            return super()._initialize_and_run_controller(**arguments)

        def _create_default_callbacks(self) -> list[Any]:
            return [c for c in super()._create_default_callbacks() if not isinstance(c, needless)]

    return Trainer


def abort_training(controller: Any) -> None:
    """As Ray Train's own Ctrl-C does. It ends the workers, frees what they held, and exits."""
    controller.abort.remote()


def autoscaler_refuses(resource: str) -> bool | None:
    """Whether it calls a placement group for this resource infeasible, with no node on its way.

    A failed launch, as for want of spot machines, may yet succeed. `ray status` omits all this.
    None if it has said nothing: it is down, or is v1.
    """
    import ray
    from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply

    client = ray._raylet.GcsClient(ray.get_runtime_context().gcs_address)
    state = GetClusterStatusReply.FromString(client.get_cluster_status()).autoscaling_state
    if not state.ByteSize():
        return None
    if state.pending_instances or state.pending_instance_requests or state.failed_instance_requests:
        return False
    gangs = state.infeasible_gang_resource_requests
    return any(resource in wish.resources_bundle for gang in gangs for wish in gang.requests)
