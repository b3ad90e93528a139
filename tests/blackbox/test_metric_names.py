"""The agent's own counters, and the names of dcgm-exporter, GKE and OpenPAI."""
import time

import pytest

from harness.checks import assert_well_formed
from harness.config import time_slicing
from harness.kubelet import refusal

MIB = 1 << 20
DCGM = "DCGM_FI_DEV_"


def assert_values(agent, prefix, expected, **labels):
    """Waits for them, because some readings are taken seldom and some need two samples."""
    def values():
        metrics = agent.metrics(prefix)
        return {name: metrics.value(name, **labels) for name in expected}

    try:
        agent.wait_until(lambda: values() == pytest.approx(expected), "the expected values")
    except AssertionError:
        assert values() == pytest.approx(expected)


def test_xids_are_counted_by_number_and_outlast_the_recovery(make_node, serve):
    node = make_node("v100x8")  # Its driver is new enough to show a reset.
    agent, _ = serve(node)
    uuid = node.uuids[0]
    for xid in (31, 31, 62, 45):
        node.sim("xid", 0, xid)
    agent.wait_for_xids(uuid, 45, 1)
    agent.wait_for_metric("gpu_fenced", 1, uuid=uuid)
    assert agent.metrics(DCGM).value("XID_ERRORS", UUID=uuid, err_code="45") == 45
    agent.reset_gpu(0)
    agent.wait_for_metric("gpu_fenced", 0, uuid=uuid)
    assert [agent.xid_count(uuid, xid) for xid in (31, 62, 45)] == [2, 1, 1]


def test_allocations_are_counted_by_result(node, serve):
    agent, plugin = serve(node)
    plugin.allocate(node.uuids[:1])
    plugin.allocate(node.uuids[1:3])
    refusal(plugin.allocate, ["GPU-0badc0de"])
    assert {
        sample.labels["result"]: sample.value
        for sample in agent.metrics().samples("allocations_total", resource=plugin.resource)} == {
        "granted": 2, "refused": 1}


def test_agent_reports_its_own_use(node, serve):
    started = time.time()
    agent, _ = serve(node)
    agent.wait_until(lambda: agent.metrics().value("probe_resident_memory_bytes"), "the probe's")
    own = agent.metrics("process_")
    assert own.value("resident_memory_bytes") > MIB and own.value("cpu_seconds_total") > 0
    assert started - 2 < own.value("start_time_seconds") < time.time() + 2


def test_scrape_is_answered_while_the_process_list_hangs(node, serve):
    agent, _ = serve(node)
    node.sim("hang", 0, "--call", "nvmlDeviceGetComputeRunningProcesses")
    node.wait_until_stuck()
    agent.wait_until(
        lambda: agent.metrics().value("driver_call_pending_seconds", uuid=node.uuids[0]),
        "the call to show as pending")
    node.sim("clear", 0)


@pytest.mark.parametrize("names, present", [
    (None, {"DCGM_FI_DEV_GPU_UTIL"}), ("", set()), ("gke", {"duty_cycle_gpu_node"}),
    ("openpai,dcgm", {"DCGM_FI_DEV_GPU_UTIL", "gpu_utilization"})])
def test_only_the_names_asked_for_are_served(node, serve, names, present):
    metrics = serve(node, metrics_names=names)[0].metrics(prefix="")
    signs = ("DCGM_FI_DEV_GPU_UTIL", "duty_cycle_gpu_node", "gpu_utilization")
    assert set(filter(metrics.samples, signs)) == present
    assert metrics.samples("gpuwarden_gpu_info")


def test_dcgm_default_list_has_dcgms_units(make_node, serve):
    node = make_node("h100x8")
    node.sim(
        "set", 1, "sm_clock_mhz=1755", "memory_clock_mhz=2619", "temperature=61",
        "memory_temperature=55", "power_mw=312500", "energy_mj=123456789012", "pcie_replays=3",
        "utilization_percent=80", "memory_utilization_percent=40", "encoder_percent=5",
        "decoder_percent=6", "memory_total_mib=81559", "memory_reserved_mib=559",
        "memory_used_mib=1000", "remap_corrected=2", "remap_uncorrected=1", "vgpu_licensed=true",
        "gpm_graphics_percent=75", "gpm_tensor_percent=50", "gpm_dram_percent=25",
        "gpm_pcie_tx_mib_per_s=3", "gpm_pcie_rx_mib_per_s=7", "nvlink_kib_per_s=5000000")
    agent, _ = serve(node)
    uuid = node.uuids[1]
    assert_values(agent, DCGM, {
        "SM_CLOCK": 1755, "MEM_CLOCK": 2619, "GPU_TEMP": 61, "MEMORY_TEMP": 55,
        "POWER_USAGE": 312.5, "GPU_UTIL": 80, "MEM_COPY_UTIL": 40, "ENC_UTIL": 5, "DEC_UTIL": 6,
        "FB_FREE": 80000, "FB_USED": 1000, "FB_RESERVED": 559, "VGPU_LICENSE_STATUS": 1,
        "ROW_REMAP_FAILURE": 0,
        # The parser adds _total to a counter's name.
        "TOTAL_ENERGY_CONSUMPTION_total": 123456789012, "PCIE_REPLAY_COUNTER_total": 3,
        "CORRECTABLE_REMAPPED_ROWS_total": 2, "UNCORRECTABLE_REMAPPED_ROWS_total": 1}, UUID=uuid)
    assert_values(agent, "DCGM_FI_PROF_", {
        "GR_ENGINE_ACTIVE": 0.75, "PIPE_TENSOR_ACTIVE": 0.5, "DRAM_ACTIVE": 0.25,
        "PCIE_TX_BYTES": 3 * MIB, "PCIE_RX_BYTES": 7 * MIB}, UUID=uuid)
    agent.wait_until(
        lambda: agent.metrics(DCGM).value("NVLINK_BANDWIDTH_TOTAL_total", UUID=uuid), "a rate")
    metrics = agent.metrics()
    assert "\nDCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{" in metrics.text
    assert_well_formed(metrics)


def test_dcgm_labels_name_the_gpu_and_its_one_holder(make_node, pods, serve):
    node = make_node("h100x4")
    node.sim("set", 1, "minor=3")
    pods.add("bert-0", node.uuids[1:2], namespace="ml")
    agent, _ = serve(node, env={"NODE_NAME": "gpu-17"})
    agent.wait_until(lambda: agent.metrics(DCGM).samples("GPU_TEMP", pod="bert-0"), "the holder")
    metrics = agent.metrics(DCGM)
    assert metrics.labels("GPU_TEMP", gpu="1") == {
        "gpu": "1", "UUID": node.uuids[1], "pci_bus_id": "00000000:2B:00.0", "device": "nvidia1",
        "modelName": "NVIDIA H100 80GB HBM3", "Hostname": "gpu-17",
        "DCGM_FI_DRIVER_VERSION": "535.104.05", "container": "main", "namespace": "ml",
        "pod": "bert-0"}
    assert not {"container", "namespace", "pod"} & set(metrics.labels("GPU_TEMP", gpu="0"))


def test_dcgm_has_a_series_for_each_gpu_instance(make_node, pods, serve):
    node = make_node("h100x4")
    large, small = node.partition(0, "3g.40gb", "1g.10gb")
    gi, ci = (node.instances(0)[large][key] for key in ("gi", "ci"))
    pod = pods.add("a", [large], resource="nvidia.com/mig-3g.40gb")
    node.add_process(0, 4000, mib=700, gi=gi, ci=ci, cgroup=pod.cgroup())
    agent, _ = serve(node, mig_strategy="mixed")
    agent.wait_until(lambda: agent.metrics(DCGM).samples("FB_USED", pod="a"), "the holder")
    metrics, uuid = agent.metrics(DCGM), node.uuids[0]
    assert {
        (item.labels["GPU_I_PROFILE"], item.labels["GPU_I_ID"], item.labels.get("pod")): item.value
        for item in metrics.samples("FB_USED", UUID=uuid)} == {
        ("3g.40gb", str(gi), "a"): 700, ("1g.10gb", str(node.instances(0)[small]["gi"]), None): 0}
    assert not metrics.samples("GPU_UTIL", UUID=uuid)
    assert_well_formed(metrics)


@pytest.mark.parametrize("name, absent", [
    ("consumer", ["DCGM_FI_PROF_", "REMAP", "NVLINK", "nvidiasmi_ecc_error_count"]),
    ("gb10", ["DCGM_FI_DEV_FB_", "memory_total_gpu_node", "gpu_mem_utilization"]),
    ("k80", ["DCGM_FI_PROF_", "FB_RESERVED", "DCGM_FI_DEV_MEMORY_TEMP"]),
])
def test_what_a_card_lacks_is_absent_under_every_name(make_node, serve, name, absent):
    agent, _ = serve(make_node(name), metrics_names="dcgm,gke,openpai")
    agent.wait_for_polls(12)
    names = {series[0] for series in agent.metrics().series()}
    assert "DCGM_FI_DEV_GPU_TEMP" in names
    assert not [name for name in names if any(part in name for part in absent)]


def test_gke_names_have_gkes_labels_and_count_the_reserve_as_used(make_node, pods, serve):
    node = make_node("h100x4")
    node.sim("set", 1, "utilization_percent=80", "memory_reserved_mib=500", "memory_used_mib=10")
    pods.add("bert-0", node.uuids[1:3], namespace="ml")
    agent, _ = serve(node, metrics_names="gke")
    gpu = {"make": "nvidia", "accelerator_id": node.uuids[1], "model": "NVIDIA H100 80GB HBM3"}
    holder = {"namespace": "ml", "pod": "bert-0", "container": "main"}
    values = {"duty_cycle": 80, "memory_total": 81559 * MIB, "memory_used": 510 * MIB}
    assert_values(agent, "", values, **gpu, **holder)
    assert_values(agent, "", {f"{name}_gpu_node": value for name, value in values.items()}, **gpu)
    metrics = agent.metrics(prefix="")
    assert metrics.labels("duty_cycle", **gpu) == {**gpu, **holder}
    assert metrics.labels("duty_cycle_gpu_node", **gpu) == gpu
    assert [len(metrics.samples(name)) for name in ("duty_cycle", "duty_cycle_gpu_node")] == [2, 4]
    assert metrics.value("request", **holder, resource_name="nvidia.com/gpu") == 2


def test_gke_names_do_not_give_a_shared_gpus_figures_to_a_container(node, pods, serve, config):
    pods.add("a", [f"{node.uuids[0]}::0"])
    agent, _ = serve(node, metrics_names="gke", config_file=config(time_slicing(2)))
    agent.wait_for_metric("container_devices", 1, pod="a")
    assert not agent.metrics(prefix="").samples("duty_cycle")


def test_openpai_names_give_the_readings(node, serve):
    node.sim(
        "set", 1, "utilization_percent=80", "temperature=61", "memory_total_mib=16000",
        "memory_reserved_mib=0", "memory_used_mib=4000", "ecc_corrected_volatile=7")
    agent, _ = serve(node, metrics_names="openpai")
    assert_values(agent, "", {
        "gpu_utilization": 80, "gpu_mem_utilization": 25}, minor_number="1", vender="nvidia")
    assert_values(agent, "nvidiasmi_", {
        "utilization_gpu": 80, "utilization_memory": 25, "temperature": 61}, minor_number="1")
    metrics = agent.metrics(prefix="")
    assert {
        sample.labels["type"]: sample.value
        for sample in metrics.samples("nvidiasmi_ecc_error_count", minor_number="1")} == {
        "single": 7, "double": 0}
    assert metrics.value("configured_gpu_count") == 4
    assert metrics.value("cmd_nvidia_smi_latency_seconds_count") > 0


def test_openpai_alarms_are_present_only_while_found(node, pods, serve_strictly):
    container = "5d" * 32
    alarms = {
        "nvidiasmi_memory_leak_count": {"minor_number": "0"},
        "gpu_used_by_external_process_count": {"minor_number": "1", "pid": "4001"},
        "gpu_used_by_zombie_container_count": {"minor_number": "2", "container_id": container[:12]},
        "zombie_process_count": {"command": "nvidia-smi"}}
    agent, _ = serve_strictly(node, metrics_names="openpai")
    assert not any(map(agent.metrics(prefix="").samples, alarms))
    node.sim("set", 0, "memory_used_mib=100")
    node.add_process(1, 4001)
    for pid in (4002, 4003):
        node.add_process(2, pid, cgroup=f"9:memory:/docker/{container}")
    node.add_process("none", 4004, name="nvidia-smi", state="D")
    assert_values(agent, "", dict.fromkeys(alarms, 1))
    metrics = agent.metrics(prefix="")
    assert {name: metrics.labels(name) for name in alarms} == alarms

    node.sim("set", 0, "memory_used_mib=0")
    for pid in range(4001, 4005):
        node.remove_process(pid)
    agent.wait_until(lambda: not any(map(agent.metrics(prefix="").samples, alarms)), "no alarm")
