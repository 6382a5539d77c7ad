import pytest
from hypothesis import given
from hypothesis import strategies as st

from whisper_ray.cluster.nodes import Cluster, Node
from whisper_ray.cluster.placement import place
from whisper_ray.errors import UserError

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


@pytest.mark.parametrize(
    ("nodes", "device", "gives_way"),
    [([CPU], "cpu", True), ([GPU], "cuda", False), ([HEAD, GPU, CPU], "cuda", False)],
)
def test_a_data_task_gives_way_only_to_a_trainer_on_its_cpus(nodes, device, gives_way):
    cluster = Cluster(nodes, False)
    options, _ = place(cluster, 1, device).data_task(cluster)
    assert ("runtime_env" in options) == gives_way
