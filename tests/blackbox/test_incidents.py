"""The reported incidents that are about health, each from the fault to the return."""
from harness.checks import assert_back_in_service, assert_fenced_alone, assert_sound
from harness.kubelet import refusal


def test_incident_2_ecc_error_keeps_every_pod_off_the_gpu_until_it_is_reset(
        make_node, serve, kubelet, restart):
    node = make_node("v100x4")
    agent, plugin = serve(node)
    sick = node.uuids[1]
    node.sim("ecc", 1)
    assert_fenced_alone(agent, plugin, sick, "UncorrectableEcc", "reset")
    assert plugin.prefer(3) == sorted(set(node.uuids) - {sick})
    assert "UncorrectableEcc" in refusal(plugin.allocate, [sick])[1]
    agent.wait_for_finding("MemoryRepairPending", sick)
    assert "reset" in agent.cli("explain", 1).stdout

    kubelet.restart()
    assert kubelet.wait_for_plugin(after=plugin).first_fenced == {sick}
    plugin = restart(agent)
    assert plugin.first_fenced == {sick}

    agent.reset_gpu(1)
    assert_back_in_service(agent, plugin, sick)
    assert agent.logged("probation started", gpu=sick)
    assert agent.cli("status").returncode == 0


def test_incident_5_hung_driver_raises_an_alert_then_fences_then_recovers(node, serve, kubelet):
    agent, plugin = serve(node, hang_warning="1s", hang_timeout="3s")
    node.sim("hang", "all")
    plugin.wait_for_fenced(*node.uuids)
    agent.wait_for_finding("DriverHung")
    assert agent.log.index("reason=DriverSlow") < agent.log.index("reason=DriverHung")
    assert agent.get("/healthz")[0] == 200
    assert agent.cli("status").returncode == 1
    kubelet.restart()
    plugin = kubelet.wait_for_plugin(after=plugin)
    assert plugin.first_fenced == set(node.uuids)

    node.sim("clear", "all")
    plugin.wait_for_fenced()
    agent.wait_for_reasons()


def test_incident_5_k80_with_nine_errors_in_its_past_is_healthy(make_node, serve):
    node = make_node("k80")
    agent, plugin = serve(node)
    node.sim("ecc", 0, "--corrected", 5)
    assert_sound(agent, plugin, polls=12)
    errors = agent.metrics().samples("gpu_ecc_errors", uuid=node.uuids[0], type="uncorrected")
    assert {error.labels["scope"]: error.value for error in errors} == {
        "volatile": 0, "aggregate": 9}


def test_incident_5_volatile_double_bit_error_fences_the_k80_until_it_is_reset(make_node, serve):
    node = make_node("k80")
    agent, plugin = serve(node)
    node.sim("ecc", 0, "--counter-only")
    assert_fenced_alone(agent, plugin, node.uuids[0], "UncorrectableEcc", "reset")
    agent.reset_gpu(0)
    assert_back_in_service(agent, plugin, node.uuids[0])


def test_incident_5_ecc_that_is_off_or_not_available_raises_nothing(node, serve):
    node.sim("set", 0, "ecc_mode=false")
    node.sim("set", 1, "ecc_mode=null")
    node.sim("set", 2, "ecc_uncorrected_volatile=null")
    assert_sound(*serve(node), polls=12)
