"""Replacing NVIDIA's plugin under a running pod, and going back."""
import pytest

from harness.cluster import PRINT_VISIBLE_DEVICES
from harness.config import time_slicing
from peer.device_nodes import make_device_nodes

from .workload import create_pod, gpu_nodes_in, uuids_in

pytestmark = pytest.mark.usefixtures("cdi_workload")


@pytest.mark.parametrize("file, replicas", [
    pytest.param({"flags": {"plugin": {"passDeviceSpecs": True}}}, 1, id="envvar"),
    pytest.param(
        {"flags": {"plugin": {"deviceListStrategy": "cdi-cri"}}, **time_slicing(replicas=2)}, 2,
        id="cdi-and-time-slicing"),
])
def test_pod_survives_the_swap_a_container_restart_and_a_rollback(
        cluster, node, start_nvidia_plugin, start_node_agent, config, file, replicas):
    def run(name, gpus):
        create_pod(cluster, name, gpus, report=PRINT_VISIBLE_DEVICES)
        return given_to(name)

    def given_to(name, restarts=0):
        return cluster.report_of(name, restarts), gpu_nodes_in(cluster, name)

    make_device_nodes(node)
    # NVIDIA's hooks are programs of its container toolkit, which the node lacks.
    settings = {"config_file": config(file), "env": {"CDI_DISABLE_HOOKS": "all"}}
    devices = 4 * replicas
    nvidia = start_nvidia_plugin(node, **settings)
    cluster.wait_for_gpus(capacity=devices, allocatable=devices)
    old = run("old", gpus=1)
    assert len(old[1]) == 1
    container = cluster.container("old")

    nvidia.stop()
    cluster.wait_for_gpus(capacity=devices, allocatable=0)
    agent = start_node_agent(node, **settings)
    cluster.wait_for_gpus(capacity=devices, allocatable=devices)
    new = run("new", gpus=3)
    assert len(new[1] - old[1]) == 3
    assert cluster.container("old") == container

    cluster.end_container("old")
    assert given_to("old", restarts=1) == old
    if "cdi-cri" in file["flags"]["plugin"].values():
        (uuid,) = uuids_in(cluster.run_in("old", "cuda-hello"))
        assert old[1] == {f"nvidia{node.uuids.index(uuid)}"}
    containers = cluster.container("old", restarts=1), cluster.container("new")

    agent.stop()
    cluster.wait_for_gpus(capacity=devices, allocatable=0)
    start_nvidia_plugin(node, **settings)
    cluster.wait_for_gpus(capacity=devices, allocatable=devices)
    assert (cluster.container("old", restarts=1), cluster.container("new")) == containers
    cluster.end_container("new")
    assert given_to("new", restarts=1) == new
