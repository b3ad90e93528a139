"""The way back: evidence of repair, then probation, and less trust after each relapse."""
import pytest

from harness.checks import assert_back_in_service, assert_fenced_alone
from harness.node import UNKNOWN

# Several times the harness's probation.
LONG_SILENCE_POLLS = 15


def assert_stays_fenced(agent, plugin, uuid, reason):
    agent.wait_for_polls(LONG_SILENCE_POLLS)
    assert reason in agent.reasons(uuid)
    assert plugin.fenced == {uuid} and not agent.logged("GPU back in service", gpu=uuid)


def fail_and_mend(agent, index=1):
    """One episode of a fault that a poll can see come and go."""
    uuid = agent.node.uuids[index]
    agent.node.sim("set", index, "retired_pending=true")
    agent.wait_for_finding("MemoryRepairPending", uuid)
    agent.node.sim("set", index, "retired_pending=false")
    agent.wait_until_cleared("MemoryRepairPending", uuid)


@pytest.mark.parametrize("fault, reason", [
    (["fail", 1, UNKNOWN], "GpuUnresponsive"), (["lose", 1, "--silent"], "GpuLost"),
    (["lose", 1], "GpuLost")], ids=["unknown", "lost-in-silence", "lost-with-xid"])
def test_gpu_that_answers_again_returns_after_probation(node, serve, fault, reason):
    agent, plugin = serve(node)
    node.sim(*fault)
    assert_fenced_alone(agent, plugin, node.uuids[1], reason)
    agent.wait_for_polls()
    node.sim("clear", 1)
    assert_back_in_service(agent, plugin, node.uuids[1])
    assert agent.logged("probation started", gpu=node.uuids[1])
    assert plugin.ever_fenced == {node.uuids[1]}


def test_gpu_that_is_reset_by_hand_returns(make_node, serve):
    node = make_node("h100x8")
    agent, plugin = serve(node)
    node.sim("xid", 1, 95)
    assert_fenced_alone(agent, plugin, node.uuids[1], "UncorrectableEcc")
    agent.wait_for_polls()
    node.sim("reset", 1, "--force")
    assert_back_in_service(agent, plugin, node.uuids[1])
    assert agent.wait_for_log("finding cleared", reason="UncorrectableEcc")["evidence"]
    assert plugin.ever_fenced == {node.uuids[1]}


@pytest.mark.parametrize("name, fault, reason", [
    pytest.param("h100x8", ["xid", 1, 95], "UncorrectableEcc", id="driver-asks-for-a-reset"),
    pytest.param("h100x8", ["xid", 1, 62, "--no-action"], "FatalXid", id="driver-never-asked"),
    pytest.param("v100x4", ["xid", 1, 62], "FatalXid", id="old-driver"),
    pytest.param("v100x4", ["ecc", 1, "--event-only"], "UncorrectableEcc", id="count-never-rose"),
])
def test_silence_is_no_repair(make_node, serve, name, fault, reason):
    node = make_node(name)
    agent, plugin = serve(node)
    node.sim(*fault)
    assert_fenced_alone(agent, plugin, node.uuids[1], reason)
    assert_stays_fenced(agent, plugin, node.uuids[1], reason)
    assert len(plugin.lists) == 2


def test_repair_of_one_fault_does_not_excuse_another(make_node, serve):
    node = make_node("h100x8")
    agent, plugin = serve(node)
    node.sim("ecc", 1)
    node.sim("set", 1, "remap_failure=true")
    agent.wait_for_finding("RowRemapFailed", node.uuids[1])
    agent.wait_for_polls()
    node.sim("reset", 1, "--force")
    agent.wait_for_reasons("RowRemapFailed", uuid=node.uuids[1])
    assert_stays_fenced(agent, plugin, node.uuids[1], "RowRemapFailed")


@pytest.mark.parametrize("letting_go", ["restart", "release"])
def test_counter_that_the_driver_clears_by_itself_is_no_repair(node, serve, restart, letting_go):
    node.sim("set", "all", "persistence_mode=false")
    agent, plugin = serve(node)
    node.sim("ecc", 1, "--counter-only")
    plugin.wait_for_fenced(node.uuids[1])
    agent.wait_for_polls()
    if letting_go == "restart":
        plugin = restart(agent)
    else:
        agent.do("driver", "release")
        agent.do("driver", "resume")
    agent.wait_for_metric(
        "gpu_ecc_errors", 0, uuid=node.uuids[1], type="uncorrected", scope="volatile")
    assert_stays_fenced(agent, plugin, node.uuids[1], "UncorrectableEcc")


def test_counter_that_clears_while_the_gpu_is_held_is_a_repair(node, serve):
    node.sim("set", "all", "persistence_mode=false")
    agent, plugin = serve(node)
    node.sim("ecc", 1, "--counter-only")
    plugin.wait_for_fenced(node.uuids[1])
    node.sim("reset", 1, "--force")
    assert_back_in_service(agent, plugin, node.uuids[1])


def test_probation_keeps_a_mended_gpu_fenced_across_a_restart(node, serve, restart):
    agent, plugin = serve(node, probation="1h")
    fail_and_mend(agent)
    assert_stays_fenced(agent, plugin, node.uuids[1], "OnProbation")
    plugin = restart(agent)
    assert plugin.first_fenced == {node.uuids[1]}
    assert_stays_fenced(agent, plugin, node.uuids[1], "OnProbation")


def test_fault_during_probation_ends_it_without_a_gap(node, serve):
    agent, plugin = serve(node, probation="1h")
    fail_and_mend(agent)
    node.sim("xid", 1, 62)
    agent.wait_for_reasons("FatalXid", uuid=node.uuids[1])
    assert len(plugin.lists) == 2


def test_probation_can_be_turned_off(node, serve):
    agent, plugin = serve(node, probation="0s")
    fail_and_mend(agent)
    assert not agent.gpu_status(node.uuids[1])["fenced"]
    assert_back_in_service(agent, plugin, node.uuids[1])


def test_each_relapse_doubles_the_probation_and_the_third_asks_for_a_person(node, serve, restart):
    agent, plugin = serve(node, probation="100ms")
    sick = node.uuids[1]
    for relapses in range(3):
        fail_and_mend(agent)
        agent.wait_for_reasons(uuid=sick)
        assert agent.metrics().value("gpu_relapses", uuid=sick) == relapses
    assert [record["duration"] for record in agent.logged("probation started")] == [
        "100ms", "200ms", "400ms"]

    plugin = restart(agent)
    fail_and_mend(agent)
    assert agent.finding("KeepsFailing", sick)["remedy"] == "replace"
    assert_stays_fenced(agent, plugin, sick, "KeepsFailing")
    plugin = restart(agent, ["reboot"])
    assert plugin.first_fenced == {sick}

    agent.do("unfence", 1, "--force")
    plugin.wait_for_fenced()


def test_fault_that_returns_after_each_reboot_is_a_relapse(node, serve, restart):
    agent, plugin = serve(node, max_relapses=1)
    for fenced_after_reboot in (set(), {node.uuids[1]}):
        node.sim("xid", 1, 62)
        plugin.wait_for_fenced(node.uuids[1])
        plugin = restart(agent, ["reboot"])
        assert plugin.first_fenced == fenced_after_reboot
    assert agent.reasons(node.uuids[1]) == {"KeepsFailing"}


def test_gpu_that_falls_off_the_bus_again_after_a_reboot_is_to_be_replaced(node, serve, restart):
    agent, _ = serve(node)
    for remedy in ("reboot", "replace"):
        node.sim("lose", 1)
        agent.wait_for_kernel_log()
        assert agent.finding("GpuLost", node.uuids[1])["remedy"] == remedy
        plugin = restart(agent, ["reboot"])
    assert plugin.first_fenced == {node.uuids[1]}


def test_faults_further_apart_than_the_window_are_no_relapse(node, serve):
    agent, _ = serve(node, max_relapses=1, relapse_window="1s")
    for _ in range(2):
        fail_and_mend(agent)
        agent.wait_for_reasons(uuid=node.uuids[1])
        agent.wait_for_polls(25)
    assert not agent.logged("GPU fenced", reason="KeepsFailing")
