"""Upgrades, reloads and lost access: each has its own message, and heals with no restart."""
import pytest

from harness import processes
from harness.checks import assert_back_in_service
from harness.kubelet import refusal
from harness.node import UNKNOWN

NEW_VERSION = "550.54.15"


def wait_for_version(agent, version):
    agent.wait_for_metric("driver_info", 1, version=version)


def assert_no_gpu_is_blamed(agent):
    for uuid in agent.node.uuids:
        agent.wait_for_reasons(uuid=uuid)
        assert agent.metrics().value("gpu_relapses", uuid=uuid) == 0
    assert not agent.logged("GPU fenced")


def test_mismatch_is_named_until_the_new_module_is_loaded(node, start_agent, kubelet):
    node.sim("driver", "mismatch", "--version", NEW_VERSION)
    agent = start_agent(node, probation="1h")
    assert agent.finding("DriverMismatch")["next"]
    status, body = agent.get("/readyz")
    assert status == 503 and "mismatch" in body.lower()

    node.sim("driver", "ok", "--version", NEW_VERSION)
    plugin = kubelet.wait_for_plugin()
    assert set(plugin.lists[0]) == set(node.uuids) and not plugin.ever_fenced
    wait_for_version(agent, NEW_VERSION)
    agent.wait_until_ready()


def test_upgrade_under_a_running_agent_loads_the_new_library(node, serve):
    agent, plugin = serve(node, probation="1h")
    node.sim("driver", "ok", "--version", NEW_VERSION)
    wait_for_version(agent, NEW_VERSION)
    plugin.wait_for_fenced()
    assert_no_gpu_is_blamed(agent)


def test_driver_that_is_unloaded_fences_all_and_earns_no_probation(node, serve):
    agent, plugin = serve(node, probation="1h")
    node.sim("driver", "not-loaded")
    plugin.wait_for_fenced(*node.uuids)
    agent.wait_for_reasons("DriverUnavailable")
    assert not agent.is_ready()
    node.sim("driver", "ok")
    plugin.wait_for_fenced()
    assert_no_gpu_is_blamed(agent)


def test_late_driver_after_a_reboot_makes_no_gpu_missing(node, serve, kubelet):
    agent, plugin = serve(node, probation="1h")
    agent.kill()
    node.sim("reboot")
    node.sim("driver", "not-loaded")
    agent.start()
    agent.wait_for_reasons("DriverUnavailable")
    node.sim("driver", "ok")
    kubelet.wait_for_plugin(after=plugin).wait_for_fenced()
    assert_no_gpu_is_blamed(agent)


@pytest.mark.parametrize("version", [[], ["--version", NEW_VERSION]], ids=["same", "newer"])
def test_reload_repairs_a_fault_that_left_no_sign(node, serve, version):
    agent, plugin = serve(node)
    node.sim("xid", 1, 62)
    plugin.wait_for_fenced(node.uuids[1])
    node.sim("driver", "not-loaded")
    plugin.wait_for_fenced(*node.uuids)
    node.sim("driver", "ok", *version)
    assert_back_in_service(agent, plugin, node.uuids[1])


@pytest.mark.parametrize("name", ["v100x4", "t4"])
@pytest.mark.parametrize("code", [UNKNOWN, "NO_PERMISSION"])
def test_lost_device_access_blames_the_connection_and_heals(make_node, serve, name, code):
    node = make_node(name)
    agent, plugin = serve(node)
    node.sim("fail", "all", code)
    plugin.wait_for_fenced(*node.uuids)
    agent.wait_for_finding("DriverUnreachable")
    assert not agent.is_ready()
    agent.wait_until(lambda: node.calls("nvmlInit") > 2, "NVML to be opened again")
    assert "DriverUnreachable" in agent.reasons()

    node.sim("clear", "all")
    plugin.wait_for_fenced()
    agent.wait_until_ready()
    assert not agent.metrics().samples("finding")
    assert not any(sample.value for sample in agent.metrics().samples("gpu_relapses"))


def test_released_driver_is_held_and_called_by_nobody_until_resumed(node, serve, kubelet):
    agent, plugin = serve(node, probation="1h")
    agent.do("driver", "release")
    assert not agent.probes
    assert not [path for path in processes.open_files(agent.pid) if "/dev/nvidia" in path]
    assert "DriverReleased" in refusal(plugin.allocate, node.uuids[:1])[1]
    plugin.wait_for_fenced(*node.uuids)

    calls = node.calls()
    for _ in range(10):  # There are no polls to wait for, so let the agent do other work.
        agent.wait_for_kernel_log()
        assert agent.cli("status").returncode != 0
    assert node.calls() == calls and not agent.probes

    node.sim("driver", "absent")
    node.sim("driver", "ok", "--version", NEW_VERSION)
    agent.do("driver", "resume")
    plugin.wait_for_fenced()
    wait_for_version(agent, NEW_VERSION)
    assert agent.logged("driver released") and agent.logged("driver resumed")
    assert_no_gpu_is_blamed(agent)


def test_release_lets_go_of_a_probe_that_is_stuck(node, serve):
    agent, _ = serve(node, hang_timeout="600s")
    node.sim("hang", "all")
    node.wait_until_stuck()
    agent.do("driver", "release")
    assert not agent.probes and not node.state()["stuck"]


def test_release_and_resume_may_be_repeated_and_lift_no_fence(node, serve):
    agent, plugin = serve(node)
    node.sim("xid", 1, 62)
    plugin.wait_for_fenced(node.uuids[1])
    for verb in ("resume", "release", "release", "resume", "resume"):
        agent.do("driver", verb)
    agent.wait_for_polls(10)
    assert plugin.fenced == {node.uuids[1]} and len(agent.probes) == 1


def test_release_lasts_across_a_restart_but_not_a_reboot(node, serve, kubelet):
    agent, _ = serve(node)
    agent.do("driver", "release")
    calls = node.calls()
    agent.kill()
    agent.start()
    agent.wait_for_finding("DriverReleased")
    assert agent.cli("status").returncode != 0
    assert node.calls() == calls and not agent.probes

    agent.kill()
    node.sim("reboot")
    kubelet.restart()
    agent.start()
    agent.wait_until_ready()
    assert not kubelet.wait_for_plugin().ever_fenced


def test_instance_that_stands_by_lets_go_too(node, serve, start_agent):
    agent, _ = serve(node)
    standby = start_agent(node)
    standby.wait_until_ready()
    agent.do("driver", "release")
    standby.wait_until(lambda: not standby.probes, "the second instance to let go")
