"""Which faults fence a GPU, and which do not."""
import pytest

from harness.kubelet import refusal
from harness.node import GPU_IS_LOST, RESET_REQUIRED, UNKNOWN

# So long that only an event can explain a fence.
NO_POLLS = {"poll_interval": "600s"}


def assert_fenced_alone(agent, plugin, uuid, reason):
    """The list, the log, the metrics and the status must all tell the same story."""
    plugin.wait_for_fenced(uuid)
    agent.wait_for_finding(reason, uuid)
    assert agent.wait_for_log("GPU fenced", gpu=uuid)["evidence"]
    fenced = {other: float(other == uuid) for other in agent.node.uuids}
    metrics = agent.metrics()
    assert {other: metrics.value("gpu_fenced", uuid=other) for other in fenced} == fenced
    assert reason in {finding["reason"] for finding in agent.gpu_status(uuid)["findings"]}
    assert set(plugin.devices) == set(agent.node.uuids)
    assert plugin.ever_fenced == {uuid}


def test_incident_2_ecc_error_keeps_every_later_pod_off_the_gpu(make_node, serve, kubelet):
    node = make_node("v100x4")
    agent, plugin = serve(node)
    sick = node.uuids[1]
    node.sim("ecc", 1)
    assert_fenced_alone(agent, plugin, sick, "UncorrectableEcc")
    assert plugin.prefer(3) == sorted(set(node.uuids) - {sick})
    assert "UncorrectableEcc" in refusal(plugin.allocate, [sick])[1]
    remedies = {item["reason"]: item["remedy"] for item in agent.gpu_status(sick)["findings"]}
    assert remedies["UncorrectableEcc"] == "reset"

    kubelet.restart()
    plugin = kubelet.wait_for_plugin(after=plugin)
    assert plugin.lists[0][sick].health == "Unhealthy"
    agent.restart()
    assert kubelet.wait_for_plugin(after=plugin).lists[0][sick].health == "Unhealthy"


@pytest.mark.parametrize("how", [[], ["--event-only"]], ids=["with-counter", "alone"])
def test_double_bit_event_fences_without_an_xid_or_a_poll(node, serve, how):
    agent, plugin = serve(node, **NO_POLLS)
    node.sim("ecc", 2, *how)
    assert_fenced_alone(agent, plugin, node.uuids[2], "UncorrectableEcc")


def test_uncorrected_count_that_rises_in_silence_fences_within_a_poll(node, serve):
    agent, plugin = serve(node)
    node.sim("ecc", 2, "--counter-only")
    agent.wait_for_polls(2)  # The first may have read the counter before it rose.
    assert agent.metrics().value("gpu_fenced", uuid=node.uuids[2]) == 1
    assert_fenced_alone(agent, plugin, node.uuids[2], "UncorrectableEcc")


def test_ecc_error_from_before_start_is_fenced_in_the_first_list(node, serve):
    node.sim("ecc", 3, "--counter-only")
    agent, plugin = serve(node)
    assert plugin.lists[0][node.uuids[3]].health == "Unhealthy"
    assert_fenced_alone(agent, plugin, node.uuids[3], "UncorrectableEcc")


def test_uncorrected_errors_of_an_earlier_life_are_counted_but_do_not_fence(make_node, serve):
    agent, plugin = serve(make_node("k80"))
    agent.wait_for_polls()
    errors = agent.metrics().samples("gpu_ecc_errors", uuid=agent.node.uuids[0], type="uncorrected")
    assert {error.labels["scope"]: error.value for error in errors} == {
        "volatile": 0, "aggregate": 9}
    assert not plugin.ever_fenced


def test_corrected_errors_are_counted_but_do_not_fence(node, serve):
    agent, plugin = serve(node)
    node.sim("ecc", 0, "--corrected", 40)
    agent.wait_for_metric(
        "gpu_ecc_errors", 40, uuid=node.uuids[0], type="corrected", scope="volatile")
    agent.wait_for_polls()
    assert not plugin.ever_fenced


@pytest.mark.parametrize("xid, reason", [
    (48, "UncorrectableEcc"), (62, "FatalXid"), (74, "FatalXid"), (79, "GpuLost"),
    (119, "FatalXid")])
def test_fatal_xid_fences_that_gpu_alone(node, serve, xid, reason):
    agent, plugin = serve(node, **NO_POLLS)
    node.sim("xid", 1, xid)
    assert_fenced_alone(agent, plugin, node.uuids[1], reason)
    assert xid in [finding.get("xid") for finding in agent.gpu_status(node.uuids[1])["findings"]]


@pytest.mark.parametrize("xid", [13, 31, 43, 45, 63, 68, 94, 999, 2**31 - 1])
def test_harmless_or_unknown_xid_never_fences(node, serve, xid):
    _, plugin = serve(node)
    node.sim("xid", 0, xid, "--count", 20)
    # Events keep their order, so once this one is acted on, those before it have been too.
    node.sim("xid", 3, 62)
    plugin.wait_for_fenced(node.uuids[3])
    assert plugin.ever_fenced == {node.uuids[3]}


def test_fence_is_logged_once_however_often_the_fault_is_seen(node, serve):
    agent, plugin = serve(node)
    node.sim("ecc", 0)
    node.sim("ecc", 0)
    agent.wait_for_polls(5)
    (record,) = agent.logged("GPU fenced")
    assert (record["pci"], record["reason"]) == (node.bus_ids[0], "UncorrectableEcc")
    assert len(plugin.lists) == 2


@pytest.mark.parametrize("faults, reason", [
    pytest.param([["lose", 3]], "GpuLost", id="lost-with-xid"),
    pytest.param([["lose", 3, "--silent"]], "GpuLost", id="lost-in-silence"),
    pytest.param([["fail", 3, UNKNOWN]], "GpuUnresponsive", id="unknown-in-silence"),
    pytest.param([["fail", 3, UNKNOWN], ["xid", 3, 79]], "GpuLost", id="unknown-with-xid"),
    pytest.param([["fail", 3, RESET_REQUIRED]], "ResetRequired", id="reset-required"),
])
def test_gpu_that_fails_every_call_takes_no_other_with_it(node, serve, faults, reason):
    agent, plugin = serve(node)
    sound, sick = node.uuids[:3], node.uuids[3]
    for fault in faults:
        node.sim(*fault)
    assert_fenced_alone(agent, plugin, sick, reason)

    pair = plugin.prefer(2, sound)
    assert len(pair) == 2 and set(pair) < set(sound)
    assert plugin.visible_devices(pair) == ",".join(pair)
    agent.wait_for_polls(uuids=sound)
    readings = agent.metrics().samples("gpu_temperature_celsius")
    assert {sample.labels["uuid"] for sample in readings} == set(sound)
    assert plugin.ever_fenced == {sick}


def test_gpu_lost_before_start_is_reported_and_the_rest_are_served(node, serve):
    node.sim("fail", 0, GPU_IS_LOST)
    agent, plugin = serve(node)
    assert set(plugin.devices) - plugin.fenced == set(node.uuids[1:])
    agent.wait_for_finding("GpuMissing")


def test_failing_event_wait_fences_nothing_and_polls_still_find_faults(node, serve):
    agent, plugin = serve(node)
    node.sim("fail", "all", UNKNOWN, "--call", "nvmlEventSetWait")
    agent.wait_for_polls(5)
    node.sim("ecc", 1, "--counter-only")
    assert_fenced_alone(agent, plugin, node.uuids[1], "UncorrectableEcc")
