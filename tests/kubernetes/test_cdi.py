"""Real containers that get simulated GPUs, and the driver's files, through CDI alone."""
import pytest

from harness.config import time_slicing
from peer.device_nodes import make_device_nodes

from .workload import OWN_LIBRARY_PATH, create_pod, gpu_nodes_in, uuids_in

pytestmark = pytest.mark.usefixtures("cdi_workload")


@pytest.mark.parametrize("list_strategy, id_strategy", [
    ("cdi-cri", "uuid"), ("cdi-annotations", "index")])
def test_pod_loads_the_driver_with_its_own_library_path_untouched(
        cluster, node, start_node_agent, list_strategy, id_strategy):
    make_device_nodes(node)
    start_node_agent(node, device_list_strategy=list_strategy, device_id_strategy=id_strategy)
    for index in 0, 1, 3:
        node.sim("ecc", index)
    cluster.wait_for_gpus(capacity=4, allocatable=1)

    create_pod(cluster, "cuda")
    assert uuids_in(cluster.report_of("cuda")) == {node.uuids[2]}
    assert uuids_in(cluster.run_in("cuda", "nvidia-smi -L")) == {node.uuids[2]}
    assert gpu_nodes_in(cluster, "cuda") == {"nvidia2"}
    assert cluster.run_in("cuda", "echo $LD_LIBRARY_PATH") == OWN_LIBRARY_PATH + "\n"


def test_eight_pods_share_two_gpus(cluster, make_node, start_node_agent, config):
    node = make_node("a100x2")
    make_device_nodes(node)
    start_node_agent(node, device_list_strategy="cdi-cri", config_file=config(time_slicing(4)))
    cluster.wait_for_gpus(capacity=8, allocatable=8)

    names = [f"tenant-{n}" for n in range(8)]
    for name in names:
        create_pod(cluster, name)
    seen = [uuid for name in names for uuid in uuids_in(cluster.report_of(name))]
    assert sorted(seen) == sorted(node.uuids * 4)

    create_pod(cluster, "one-too-many")
    cluster.wait_until_unschedulable("one-too-many")


def test_pod_runs_on_a_mig_device(cluster, make_node, start_node_agent):
    node = make_node("a100x2")
    _, small = node.partition(1, "3g.20gb", "1g.5gb")
    make_device_nodes(node)
    start_node_agent(node, device_list_strategy="cdi-cri", mig_strategy="mixed")
    cluster.wait_for_gpus(capacity=1, allocatable=1, resource="nvidia.com/mig-1g.5gb")

    create_pod(cluster, "mig", resource="nvidia.com/mig-1g.5gb")
    assert uuids_in(cluster.report_of("mig")) == {node.uuids[1], small}
    given = cluster.run_in("mig", "ls /dev/nvidia[0-9]* /dev/nvidia-caps/*")
    assert set(given.split()) == node.mig_device_nodes(1, small)


def test_running_pod_is_undisturbed_by_a_config_change(cluster, node, start_node_agent, config):
    def settings(replicas, id_strategy):
        plugin = {"deviceListStrategy": "cdi-cri", "deviceIDStrategy": id_strategy}
        return {"flags": {"plugin": plugin}, **time_slicing(replicas)}

    make_device_nodes(node)
    file = config(settings(replicas=2, id_strategy="uuid"))
    start_node_agent(node, config_file=file)
    cluster.wait_for_gpus(capacity=8, allocatable=8)
    create_pod(cluster, "before")
    held = uuids_in(cluster.report_of("before"))
    container = cluster.container("before")

    file.swap(settings(replicas=3, id_strategy="index"))
    cluster.wait_for_gpus(capacity=12, allocatable=12)
    create_pod(cluster, "after")
    (other,) = uuids_in(cluster.report_of("after"))
    assert other not in held
    assert cluster.container("before") == container
    assert uuids_in(cluster.run_in("before", "cuda-hello")) == held

    # The kubelet replays the old reply, whose CDI name is a UUID.
    cluster.end_container("before")
    assert uuids_in(cluster.report_of("before", restarts=1)) == held
