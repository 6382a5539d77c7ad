import re
from contextlib import nullcontext
from dataclasses import replace

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import whisper_ray
from tests.support import task_for
from whisper_ray.cluster import autoscaling, reachability
from whisper_ray.cluster.nodes import Cluster, Node
from whisper_ray.cluster.placement import place
from whisper_ray.commands.preflight import persistent_output
from whisper_ray.config import load_config
from whisper_ray.data.index import Index
from whisper_ray.errors import UserError
from whisper_ray.private import ray_internals
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.runs.outcome import bottleneck

nodes = st.lists(st.builds(Node, st.integers(1, 96), st.integers(0, 8)), min_size=1, max_size=5)


@given(nodes, st.integers(1, 16), st.booleans())
def test_trainers_always_fit_and_leave_room_for_a_data_task(nodes, workers, on_gpu):
    cluster = Cluster(nodes, is_local=False)
    if on_gpu and workers > cluster.gpus:
        with pytest.raises(UserError, match=f"the cluster has {cluster.gpus}"):
            place(cluster, workers, "cuda")
        return
    placement = place(cluster, workers, "cuda" if on_gpu else "cpu")
    free = [[node.cpus, node.gpus] for node in nodes]
    for _ in range(workers):  # as Ray packs them
        node = next(n for n in free if n[0] >= placement.trainer_cpus - 1e-9 and n[1] >= on_gpu)
        node[0] -= placement.trainer_cpus
        node[1] -= on_gpu
    assert max(cpus for cpus, _ in free) >= placement.data_task_cpus - 1e-9
    assert all(c < 1 or c == int(c) for c in (placement.trainer_cpus, placement.data_task_cpus))


def test_one_trainer_on_two_cores_uses_both():
    assert place(Cluster([Node(2, 0)], is_local=True), 1, "cpu").threads == 2


HEAD, GPU, CPU = Node(2, 0, "head", is_head=True), Node(16, 2, "gpu"), Node(8, 0, "cpu")


def test_data_tasks_keep_to_the_cpu_nodes_and_grow_with_them():
    cluster = Cluster([HEAD, GPU, CPU], is_local=False)
    placement = place(cluster, 2, "cuda")
    options, at_once = placement.data_task(cluster)
    assert options["label_selector"] == {"ray.io/node-id": "!in(head,gpu)"}
    assert placement.data_task(Cluster([HEAD, GPU, CPU, CPU], False))[1] == 2 * at_once
    assert place(Cluster([HEAD, GPU], False), 2, "cuda").apart is None  # a head is not enough


def test_nodes_can_state_their_roles():
    cluster = Cluster([HEAD, Node(4, 0, trainers=1), Node(8, 0, decoders=8)], is_local=False)
    placement = place(cluster, 1, "cpu")
    assert (placement.resources["trainer"], placement.threads) == (1, 4)
    assert placement.data_task(cluster)[0] == {"num_cpus": 1, "resources": {"decoder": 1}}


def test_each_node_is_asked_only_for_what_its_role_needs(mt5, tmp_path, monkeypatch):
    cluster = Cluster([replace(node, name=node.id) for node in (HEAD, GPU, CPU)], is_local=False)
    index = Index(tmp_path, pa.table({"audio": [str(tmp_path / "gone.wav")]}), [], "")

    def from_elsewhere(node_check, nodes):
        node_check.mark.unlink()
        return {node: node_check(node.id) for node in nodes}

    monkeypatch.setattr(reachability, "on_nodes", from_elsewhere)
    with pytest.raises(UserError) as error:
        reachability.require_reach(cluster, "cuda", task_for(mt5), [index], tmp_path, Terminal())
    assert re.findall("The node (.*?):", str(error.value)) == [
        "gpu cannot share the output",
        "cpu cannot read the data",
    ]


def test_an_output_in_a_jobs_working_folder_is_refused(tmp_path, monkeypatch):
    (copy := tmp_path / "working_dir_files/_ray_pkg_1").mkdir(parents=True)
    monkeypatch.chdir(copy)
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", '{"runtime_env": {"working_dir": "gcs://a"}}')
    with pytest.raises(UserError, match="which Ray deletes"):
        whisper_ray.train(output="runs/a")
    warnings = []
    persistent_output(load_config("output=s3://bucket/run"), warnings.append)
    assert "set mlflow.uri" in warnings[0]


@pytest.mark.parametrize(("limit", "workers", "held"), [(4, 3, 3), (2, 3, None), (0, 1, 0)])
def test_an_autoscaler_is_waited_for_until_it_refuses(monkeypatch, limit, workers, held):
    nodes, asked, said = [replace(HEAD, is_managed=True)], [], []

    def autoscale(kind):
        can = kind == "GPU" and sum(map(len, asked)) <= limit
        nodes.extend([Node(4, 1)] * can)
        return not can

    monkeypatch.setattr(Cluster, "now", lambda: Cluster(nodes, is_local=False))
    monkeypatch.setattr("ray.util.placement_group", asked.append)
    monkeypatch.setattr("ray.util.remove_placement_group", lambda group: None)
    monkeypatch.setattr(ray_internals, "autoscaler_refuses", autoscale)
    for name in ("_POLL_S", "_REFUSED_AFTER_S"):
        monkeypatch.setattr(autoscaling, name, 0)
    with (
        pytest.raises(UserError, match=r"needs 3 x GPU\. The cluster has 1")
        if held is None
        else nullcontext()
    ):
        autoscaling.request_nodes("auto", workers, said.append)
        assert Cluster.now().gpus == held
    assert said[0] == "Waiting for the autoscaler: 1 x GPU, of which it has 0."


def test_a_run_says_whether_data_was_its_limit():
    first = {"seconds": 9, "data_wait": 8, "data_seconds": 1}  # which waits for the stream's start
    for wait, limit in [(0.0, "compute"), (1.0, "data")]:
        row = {"seconds": 0.5 + wait, "data_wait": wait, "data_seconds": 1.5}
        assert bottleneck([first, row]) == {"limited_by": limit, "data_cpus_per_trainer": 3}
