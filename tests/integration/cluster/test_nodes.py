"""What is asked of a cluster's nodes and of its autoscaler, which are made up here."""

import re
from contextlib import nullcontext
from dataclasses import replace

import pyarrow as pa
import pytest

import whisper_ray
from tests.support import task_for
from whisper_ray.cluster import autoscaling, reachability
from whisper_ray.cluster.nodes import Cluster, Node
from whisper_ray.commands.preflight import persistent_output
from whisper_ray.config import load_config
from whisper_ray.data.index import Index
from whisper_ray.errors import UserError
from whisper_ray.private import ray_internals
from whisper_ray.reporting.terminal import Terminal

HEAD, GPU, CPU = Node(2, 0, "head", is_head=True), Node(16, 2, "gpu"), Node(8, 0, "cpu")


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
