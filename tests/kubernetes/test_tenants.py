"""Real processes on simulated GPUs, traced through a real kubelet's pod list and logs."""
import pytest

from peer.device_nodes import make_device_nodes

from .workload import CUDA_HELLO, create_pod, uuids_in

MIB = 2**20


@pytest.mark.usefixtures("cdi_workload")
def test_pods_child_process_is_attributed_and_a_host_process_is_reported(
        cluster, node, start_node_agent, start_on_node):
    make_device_nodes(node)
    agent = start_node_agent(
        node, device_list_strategy="cdi-cri", proc_root="/proc", grace_period="1s")
    cluster.wait_for_gpus(capacity=4, allocatable=4)

    # The child stays off the GPU until the sandbox has given it a cgroup.
    create_pod(cluster, "training", report=(
        "cuda-hello; mkfifo /go; { read -r _ </go; exec cuda-hello --hold 512; } & true"))
    (uuid,) = uuids_in(cluster.report_of("training"))
    cluster.wait_until(
        lambda: len(cluster.pids_of("training")) == 3, "the shell and both its children")
    cluster.run_in("training", "echo >/go")

    def tenants(standing):
        return [
            (gpu["uuid"], tenant) for gpu in agent.status()["gpus"] for tenant in gpu["tenants"]
            if tenant["standing"] == standing]

    ((gpu, owner),) = cluster.wait_until(lambda: tenants("owner"), "the pod's process")
    assert gpu == uuid
    assert owner["pid"] in cluster.pids_of("training")
    assert owner.items() >= {
        "process": "cuda-hello", "memory_used_bytes": 512 * MIB, "namespace": "default",
        "pod": "training", "pod_uid": cluster.get("pod/training")["metadata"]["uid"],
        "container": "main",
        "container_id": cluster.container("training").removeprefix("containerd://"),
    }.items()

    start_on_node(
        "env", f"LD_LIBRARY_PATH={node.driver_root}/usr/lib64", CUDA_HELLO, "--hold", "64")
    ((gpu, stranger),) = cluster.wait_until(lambda: tenants("foreign"), "the host's process")
    assert stranger["memory_used_bytes"] == 64 * MIB and "pod" not in stranger

    def findings():
        return [
            (item["uuid"], item["fenced"], finding)
            for item in agent.status()["gpus"] for finding in item["findings"]]

    ((accused, fenced, finding),) = cluster.wait_until(findings, "a finding")
    assert (accused, fenced, finding["reason"]) == (gpu, False, "ForeignProcess")
    assert str(stranger["pid"]) in finding["evidence"] and "cuda-hello" in finding["evidence"]
