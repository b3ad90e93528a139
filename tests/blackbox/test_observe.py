"""Observe mode: beside another plugin, it changes nothing and shows what it would do."""
import socket

from harness.config import GPU, time_slicing


def test_observer_shows_what_it_would_fence_and_touches_nothing(node, start_agent, kubelet, config):
    theirs = kubelet.directory / "nvidia-gpu.sock"
    with socket.socket(socket.AF_UNIX) as other_plugin:
        other_plugin.bind(str(theirs))
    before = {path: path.stat().st_ino for path in kubelet.directory.iterdir()}
    agent = start_agent(
        node, observe=True, device_list_strategy="cdi-cri", config_file=config(time_slicing(2)))
    agent.wait_until_ready()
    node.sim("ecc", 1)
    assert agent.wait_for_log("GPU would be fenced", gpu=node.uuids[1])["evidence"]
    agent.wait_for_finding("UncorrectableEcc", node.uuids[1])
    status = agent.status()
    assert status["observing"] and agent.metrics().value("observing") == 1
    assert status["resources"] == [{"name": GPU, "devices": 8, "healthy": 6}]
    assert "observ" in agent.cli("status").stdout.lower()
    agent.stop()
    assert not agent.logged("GPU fenced") and not kubelet.plugins and not agent.cdi_dir.exists()
    assert {path: path.stat().st_ino for path in kubelet.directory.iterdir()} == before


def test_observer_needs_no_kubelet_but_is_not_ready_without_a_driver(
        node, start_agent, config, workdir):
    node.sim("driver", "not-loaded")
    agent = start_agent(node, config_file=config({"gpuwarden": {"observe": True}}))
    agent.wait_for_log("waiting for the driver")
    assert not agent.is_ready()
    node.sim("driver", "ok")
    agent.wait_until_ready()
    assert not (workdir / "kubelet").exists()


def test_what_the_observer_found_is_fenced_once_it_takes_over(node, start_agent, serve):
    observer = start_agent(node, observe=True)
    observer.wait_until_ready()
    node.sim("xid", 1, 62, "--no-log")
    observer.wait_for_log("GPU would be fenced")
    observer.stop()
    agent, plugin = serve(node)
    assert plugin.first_fenced == {node.uuids[1]}
    assert not agent.status()["observing"] and not agent.metrics().value("observing")


def test_agent_behind_an_observers_lock_is_not_ready(node, start_agent):
    start_agent(node, observe=True).wait_until_ready()
    agent = start_agent(node)
    agent.wait_for_log("driver ready")
    status, body = agent.get("/readyz")
    assert status == 503 and "observe mode" in body
