"""Real pods, placed by a real kubelet, on simulated GPUs."""


def test_pods_get_the_best_pair_and_avoid_a_broken_gpu_across_a_kubelet_restart(
        cluster, make_node, start_node_agent):
    node = make_node("h100x4-one-sided")
    best_pair = node.best_linked_pair()
    sick = min(best_pair)
    sound = set(node.uuids) - {sick}

    agent = start_node_agent(node)
    cluster.wait_for_gpus(capacity=4, allocatable=4)
    assert cluster.run_pod("pair", gpus=2) == best_pair
    cluster.delete_pods("pair")

    node.sim("ecc", node.uuids.index(sick))
    cluster.wait_for_gpus(capacity=4, allocatable=3)
    held = cluster.run_pod("pair-after-the-fault", gpus=2)
    assert len(held) == 2 and held < sound

    registrations = len(agent.logged("registered with the kubelet"))
    cluster.sandbox("restart-kubelet")
    agent.wait_until(
        lambda: len(agent.logged("registered with the kubelet")) > registrations, "a new Register")
    assert cluster.run_pod("single-after-the-restart", gpus=1) == sound - held
    assert cluster.gpus_seen_by("pair-after-the-fault") == held
    cluster.wait_for_gpus(capacity=4, allocatable=3)

    cluster.create_pod("one-too-many", gpus=1)
    cluster.wait_until_unschedulable("one-too-many")


def test_fence_outlives_the_agent_and_the_gpu_is_allocatable_again_after_a_reset(
        cluster, make_node, start_node_agent):
    node = make_node("v100x8")
    agent = start_node_agent(node)
    cluster.wait_for_gpus(capacity=8, allocatable=8)
    node.sim("xid", 1, 119)
    cluster.wait_for_gpus(capacity=8, allocatable=7)

    agent.restart()
    agent.wait_for_log("registered with the kubelet")
    assert cluster.run_pod("all-but-one", gpus=7) == set(node.uuids) - {node.uuids[1]}

    agent.reset_gpu(1)
    cluster.wait_for_gpus(capacity=8, allocatable=8)
    assert cluster.run_pod("on-the-mended-gpu", gpus=1) == {node.uuids[1]}
