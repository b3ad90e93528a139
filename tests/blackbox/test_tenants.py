"""Who is on each GPU: from the driver's process lists, through cgroups, to pods."""
import pytest

from harness.checks import assert_nobody_accused, assert_well_formed
from harness.config import GPU, replicas_of, sharing
from harness.pods import Pods
from harness.processes import open_files

MIB = 1 << 20
SHARED = "nvidia.com/gpu.shared"


def usage(agent, uuid):
    """{pod: (MiB, percent)}, from one scrape."""
    metrics = agent.metrics()
    busy = {
        sample.labels["pod"]: round(100 * sample.value)
        for sample in metrics.samples("container_utilization_ratio", uuid=uuid)}
    return {
        sample.labels["pod"]: (sample.value / MIB, busy.get(sample.labels["pod"]))
        for sample in metrics.samples("container_memory_used_bytes", uuid=uuid)}


def wait_for_usage(agent, uuid, **expected):
    agent.wait_until(lambda: usage(agent, uuid) == expected, f"the pods to use {expected}")


@pytest.mark.parametrize("cgroup", [
    pytest.param(
        "0::/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod{u_id}.slice/"
        "cri-containerd-{id}.scope", id="v2-containerd"),
    pytest.param(
        "9:pids:/kubepods.slice/kubepods-pod{u_id}.slice/crio-{id}.scope", id="v1-cri-o"),
    pytest.param("7:devices:/kubepods/burstable/pod{uid}/{id}", id="v1-cgroupfs"),
    pytest.param(
        "1:name=systemd:/system.slice/containerd.service/"
        "kubepods-burstable-pod{u_id}.slice:cri-containerd:{id}", id="mixed-drivers"),
    pytest.param(
        "12:rdma:/\n4:memory:/kubepods.slice/kubepods-pod{u_id}.slice/docker-{id}.scope\n0::/",
        id="hybrid-docker"),
    pytest.param(
        "0::/../../kubepods-pod{u_id}.slice/cri-containerd-{id}.scope",
        id="from-another-cgroup-namespace"),
])
def test_process_is_traced_to_its_pod_and_container(node, pods, serve, cgroup):
    uuid = node.uuids[2]
    pod = pods.add("bert-0", namespace="ml", containers={"proxy": [], "train": [uuid]})
    container = pod.container_id("train")
    node.add_process(2, 4000, mib=700, util=35, name="python3", cgroup=cgroup.format(
        uid=pod.uid, u_id=pod.uid.replace("-", "_"), id=container))
    agent, _ = serve(node)
    assert agent.wait_for_tenant(uuid, 4000, standing="owner", utilization_percent=35) == {
        "pid": 4000, "process": "python3", "standing": "owner", "memory_used_bytes": 700 * MIB,
        "utilization_percent": 35, "namespace": "ml", "pod": "bert-0", "pod_uid": pod.uid,
        "container": "train", "container_id": container}
    assert not agent.tenants(node.uuids[0])


def test_status_and_explain_show_the_tenants(node, pods, serve):
    pod = pods.add("bert-0", node.uuids[:1], namespace="ml")
    node.add_process(0, 4000, mib=700, name="python3", cgroup=pod.cgroup())
    agent, _ = serve(node)
    agent.wait_for_tenant(node.uuids[0], 4000, standing="owner")
    assert "ml/bert-0" in agent.do("status")
    assert all(word in agent.do("explain", 0) for word in ("ml/bert-0", "4000", "python3"))


def test_container_outside_kubernetes_has_an_id_but_no_pod(node, pods, serve):
    container = "0f" * 32
    node.add_process(0, 4000, cgroup=f"12:rdma:/\n10:pids:/docker/{container}")
    agent, _ = serve(node)
    tenant = agent.wait_for_tenant(node.uuids[0], 4000, standing="zombie", container_id=container)
    assert not {"pod", "pod_uid"} & set(tenant)


def test_host_process_has_no_container(node, pods, serve):
    node.add_process(0, 4000, cgroup="0::/user.slice/user-1000.slice/user@1000.service/init.scope")
    agent, _ = serve(node)
    tenant = agent.wait_for_tenant(node.uuids[0], 4000, standing="foreign")
    assert not {"pod", "pod_uid", "container_id"} & set(tenant)


def test_process_whose_cgroup_cannot_be_read_is_unknown_and_no_culprit(node, pods, serve_strictly):
    node.add_process(0, 4000, mib=6000, no_proc=True)
    agent, _ = serve_strictly(node)
    agent.wait_for_tenant(node.uuids[0], 4000, standing="unknown", memory_used_bytes=6000 * MIB)
    assert_nobody_accused(agent)


def test_reused_pid_is_traced_afresh(node, pods, serve):
    uuid = node.uuids[0]
    pod = pods.add("first", [uuid])
    node.add_process(0, 4000, name="python3", cgroup=pod.cgroup(), start=1000)
    agent, _ = serve(node)
    agent.wait_for_tenant(uuid, 4000, pod="first", standing="owner")
    with agent.frozen():
        node.add_process(0, 4000, name="miner", cgroup="0::/user.slice", start=2000)
    assert "pod" not in agent.wait_for_tenant(uuid, 4000, process="miner", standing="foreign")


@pytest.mark.parametrize("profile", ["nvidia", "gke"])
def test_pods_that_share_a_gpu_each_get_their_own_figures(node, pods, serve, config, profile):
    uuid = node.uuids[0]
    if profile == "gke":
        resource, ids = GPU, [f"nvidia0/vgpu{number}" for number in range(3)]
        flags = {"profile": "gke", "gpu_config": config(
            {"MaxTimeSharedClientsPerGPU": 3}, "gpu_config.json")}
    else:
        resource, ids = SHARED, replicas_of([uuid], 3)
        flags = {"config_file": config(sharing({"name": GPU, "rename": SHARED, "replicas": 3}))}
    a, b, _ = (pods.add(name, [id], resource=resource) for name, id in zip("abc", ids))
    node.add_process(0, 4000, mib=1024, util=25, cgroup=a.cgroup())
    node.add_process(0, 4001, mib=2048, util=35, cgroup=a.cgroup())
    node.add_process(0, 4002, mib=512, util=10, cgroup=b.cgroup())
    agent, _ = serve(node, **flags)
    wait_for_usage(agent, uuid, a=(3072, 60), b=(512, 10), c=(0, 0))
    assert agent.metrics().value("container_devices", uuid=uuid, pod="c", resource=resource) == 1
    everything = agent.metrics(prefix="")
    assert_well_formed(everything)
    assert not everything.labels("DCGM_FI_DEV_POWER_USAGE", UUID=uuid).get("pod")

    node.remove_process(4002)
    pods.end(b)
    wait_for_usage(agent, uuid, a=(3072, 60), c=(0, 0))
    assert 'pod="b"' not in agent.metrics().text


def test_pod_with_two_replicas_of_a_gpu_is_counted_once(node, pods, serve, config):
    uuid = node.uuids[0]
    pod = pods.add("a", replicas_of([uuid], 2))
    node.add_process(0, 4000, mib=100, util=5, cgroup=pod.cgroup())
    agent, _ = serve(node, config_file=config(sharing({"name": GPU, "replicas": 4})))
    wait_for_usage(agent, uuid, a=(100, 5))
    assert agent.metrics().value("container_devices", uuid=uuid) == 2
    assert_well_formed(agent.metrics())


def test_process_on_two_gpus_is_counted_on_each(node, pods, serve):
    pod = pods.add("a", node.uuids[:2])
    node.add_process(0, 4000, mib=100, util=5, cgroup=pod.cgroup())
    node.add_process(1, 4000, mib=200, util=7, cgroup=pod.cgroup())
    agent, _ = serve(node)
    wait_for_usage(agent, node.uuids[0], a=(100, 5))
    wait_for_usage(agent, node.uuids[1], a=(200, 7))


def test_mig_process_is_judged_by_its_instance(make_node, pods, serve_strictly):
    node = make_node("a100-80gb")
    uuid, devices = node.uuids[0], node.partition(0, "3g.40gb", "3g.40gb")
    first, second = ({key: node.instances(0)[id][key] for key in ("gi", "ci")} for id in devices)
    a, b = pods.add("a", devices[:1]), pods.add("b", devices[1:])
    node.add_process(0, 4000, mib=100, cgroup=a.cgroup(), **first)
    node.add_process(0, 4001, mib=200, cgroup=b.cgroup(), **second)
    agent, plugin = serve_strictly(node, mig_strategy="single")
    agent.wait_for_tenant(uuid, 4000, pod="a", standing="owner", gpu_instance=first["gi"])
    agent.wait_for_tenant(uuid, 4001, pod="b", standing="owner", gpu_instance=second["gi"])
    assert usage(agent, uuid) == {"a": (100, None), "b": (200, None)}
    assert_nobody_accused(agent)

    node.add_process(0, 4002, mib=50, cgroup=a.cgroup(), **second)
    agent.wait_for_metric("culprit", 1, reason="ForeignProcess", pid="4002", pod="a")
    pods.end(b)
    assert agent.finding("ZombieContainer", uuid)["severity"] == "warn"
    assert not plugin.ever_fenced


def test_compute_graphics_and_mps_processes_are_all_listed(node, pods, serve):
    for pid, kind in enumerate(["compute", "graphics", "mps"], 4000):
        node.add_process(0, pid, kind=kind)
    agent, _ = serve(node)
    agent.wait_for_metric("gpu_processes", 3, uuid=node.uuids[0])
    assert set(agent.tenants(node.uuids[0])) == {4000, 4001, 4002}


def test_list_that_grows_is_read_whole_and_unknown_memory_is_not_summed(node, pods, serve):
    uuid = node.uuids[0]
    pod = pods.add("a", [uuid])
    for pid, mib in enumerate([100, "unknown", 200], 4000):
        node.add_process(0, pid, mib=mib, cgroup=pod.cgroup())
    node.sim("set", 0, "process_list_grows=2")
    agent, _ = serve(node)
    agent.wait_for_metric("container_memory_used_bytes", 300 * MIB, uuid=uuid, pod="a")
    assert {pid: item.get("memory_used_bytes") for pid, item in agent.tenants(uuid).items()} == {
        4000: 100 * MIB, 4001: None, 4002: 200 * MIB}


@pytest.mark.parametrize("edit", [
    pytest.param(lambda node: node.update(library="old"), id="old-symbols"),
    pytest.param(lambda node: node["defaults"].update(process_record_bytes=32), id="early-r535"),
])
def test_process_records_of_another_size_are_read_as_they_are(make_node, pods, serve, edit):
    node = make_node(edit=edit)
    expected = {4000 + number: (number + 1) * MIB for number in range(9)}
    for pid, size in expected.items():
        node.add_process(0, pid, mib=size // MIB)
    agent, _ = serve(node)
    agent.wait_for_tenant(node.uuids[0], 4000)
    tenants = agent.tenants(node.uuids[0])
    assert {pid: tenant["memory_used_bytes"] for pid, tenant in tenants.items()} == expected


def test_pod_list_is_found_apart_from_the_plugin_directory(node, serve, kubelet, workdir):
    with Pods(workdir / "data", workdir / "log") as pods:
        node.add_process(0, 4000, cgroup=pods.add("a", node.uuids[:1]).cgroup())
        agent, _ = serve(node, kubelet_dir=workdir / "data", device_plugin_dir=kubelet.directory)
        agent.wait_for_tenant(node.uuids[0], 4000, pod="a", standing="owner")


def test_series_and_descriptors_level_off_as_pods_come_and_go(node, pods, serve):
    uuid = node.uuids[0]
    pods.add("coredns")
    agent, _ = serve(node, poll_interval="10ms")

    def run_job(number):
        pod = pods.add(f"job-{number}", [uuid])
        node.add_process(0, 4000 + number, mib=100, cgroup=pod.cgroup())
        agent.wait_for_metric("container_memory_used_bytes", 100 * MIB, pod=pod.name)
        node.remove_process(4000 + number)
        pods.end(pod)
        agent.wait_until(lambda: pod.name not in agent.metrics().text, "its series to go")

    run_job(0)
    series, descriptors = len(agent.metrics().series()), len(open_files(agent.pid))
    for number in range(1, 20):
        run_job(number)
    assert len(agent.metrics().series()) == series
    # A call to the kubelet may be under way at any one moment.
    agent.wait_until(lambda: len(open_files(agent.pid)) <= descriptors, "as few descriptors")
