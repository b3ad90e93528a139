"""status, topology, --help and --version."""
import datetime
import itertools
import json
import re
import signal

import pytest

from harness.cli import Terminal, as_flags, gpuwarden
from harness.node import per_gpu
from harness.wait import wait_until

COLOUR = re.compile(rb"\x1b\[[0-9;]*m")
HOSTILE_NAME = 'a"b\\c\nlevel=error \x1b]0;x\x07\u009b2J %s%n'


@pytest.fixture
def without_agent(workdir):
    """The arguments that aim a command at a node on which no agent runs."""
    return lambda node, *args: [*args, *as_flags(state_dir=workdir / "none", **node.flags)]


@pytest.fixture(params=["agent", "driver"])
def source(request):
    return request.param


@pytest.fixture
def ask(source, start_agent, without_agent):
    """ask(NODE) gives a function that runs commands, once with an agent and once without."""
    def prepare(node):
        if source == "driver":
            return lambda *args: gpuwarden(*without_agent(node, *args))
        agent = start_agent(node)
        agent.wait_until_ready()
        return agent.cli

    return prepare


def test_version():
    result = gpuwarden("--version")
    assert result.returncode == 0
    assert re.fullmatch(r"gpuwarden \d+\.\d+\.\d+\S*\n", result.stdout)


@pytest.mark.parametrize("command, words", [
    pytest.param([], ["run", "status", "topology", "explain", "unfence", "report"], id="top"),
    pytest.param(["run"], ["--kubelet-dir", "--state-dir", "--metrics-address", ":9400"], id="run"),
    pytest.param(["status"], ["--json", "--watch", "--state-dir"], id="status"),
    pytest.param(["topology"], ["--json"], id="topology"),
    pytest.param(["explain"], ["--json"], id="explain"),
    pytest.param(["fence"], ["--reason"], id="fence"),
    pytest.param(["unfence"], ["--force"], id="unfence"),
    pytest.param(["forget"], ["--state-dir"], id="forget"),
    pytest.param(["driver"], ["release", "resume"], id="driver"),
    pytest.param(["report"], ["--output"], id="report"),
    pytest.param(["policy"], ["--json"], id="policy"),
])
def test_help(command, words):
    result = gpuwarden(*command, "--help")
    assert (result.returncode, result.stderr) == (0, "")
    assert [word for word in words if word not in result.stdout] == []


@pytest.mark.parametrize("args, hint", [([], "status"), (["stauts"], "status")], ids=str)
def test_missing_or_mistyped_command_is_a_usage_error(args, hint):
    result = gpuwarden(*args)
    assert (result.returncode, result.stdout) == (2, "")
    assert hint in result.stderr


def test_flag_outranks_the_environment(node, start_agent, workdir):
    agent = start_agent(node)
    agent.wait_until_ready()

    def source(*flags):
        result = gpuwarden(
            "status", "--json", *as_flags(**node.flags), *flags,
            env={"GPUWARDEN_STATE_DIR": agent.flags["state_dir"]})
        return json.loads(result.stdout)["source"]

    assert (source(), source("--state-dir", workdir / "none")) == ("agent", "driver")


def test_status_of_a_sound_node(make_node, ask, source):
    node = make_node("h100x4")
    run = ask(node)
    result = run("status", "--json")
    status = json.loads(result.stdout)
    assert (result.returncode, status["source"], status["findings"]) == (0, source, [])
    assert status["driver"]["version"] == "535.104.05"
    assert [
        (gpu["index"], gpu["uuid"], gpu["pci_bus_id"], gpu["fenced"], gpu["findings"])
        for gpu in status["gpus"]
    ] == [(index, node.uuids[index], node.bus_ids[index], False, []) for index in range(4)]
    assert status["gpus"][0]["readings"]["memory_total_bytes"] == 81559 << 20

    table = run("status")
    assert table.returncode == 0
    assert sum("H100" in line for line in table.stdout.splitlines()) == 4


def test_status_of_a_node_with_a_fenced_gpu(node, ask):
    node.sim("ecc", 1)
    run = ask(node)
    result = run("status", "--json")
    gpus = json.loads(result.stdout)["gpus"]
    assert result.returncode == 1
    assert [gpu["fenced"] for gpu in gpus] == [False, True, False, False]
    (finding,) = (item for item in gpus[1]["findings"] if item["reason"] == "UncorrectableEcc")
    assert (finding["severity"], finding["remedy"]) == ("fence", "reset") and finding["evidence"]
    since = datetime.datetime.fromisoformat(finding["since"].replace("Z", "+00:00"))
    assert abs(datetime.datetime.now(datetime.timezone.utc) - since).total_seconds() < 3600

    table = run("status")
    assert table.returncode == 1 and "UncorrectableEcc" in table.stdout
    assert "\x1b" not in table.stdout


def test_status_cannot_tell_while_the_agent_has_no_driver(node, start_agent):
    node.sim("driver", "absent")
    agent = start_agent(node)
    agent.wait_for_log("waiting for the driver")
    assert agent.cli("status").returncode == 2
    assert [finding["reason"] for finding in agent.status()["findings"]] == ["DriverUnavailable"]


@pytest.mark.parametrize("command", ["status", "topology"])
@pytest.mark.parametrize("fault, cause", [
    pytest.param(["driver", "absent"], "libnvidia-ml.so.1", id="absent"),
    pytest.param(["hang", "all"], "nvmlInit", id="hung"),
])
def test_unusable_driver_is_named_within_the_deadline(node, without_agent, command, fault, cause):
    node.sim(*fault)
    result = gpuwarden(*without_agent(node, command, "--timeout=2s"))
    assert result.returncode == 2
    assert cause in result.stdout + result.stderr


def test_status_gives_up_on_a_frozen_agent(node, start_agent):
    agent = start_agent(node)
    agent.wait_until_ready()
    with agent.frozen():
        result = agent.cli("status", "--timeout=1s")
    assert result.returncode == 2 and "agent" in result.stderr


def test_status_asks_the_driver_when_a_dead_agent_left_its_socket(node, start_agent):
    agent = start_agent(node)
    agent.wait_until_ready()
    agent.kill()
    assert json.loads(agent.cli("status", "--json").stdout)["source"] == "driver"


@pytest.mark.parametrize("flags, env, coloured", [
    pytest.param([], {}, True, id="default"),
    pytest.param(["--color=never"], {}, False, id="never"),
    pytest.param([], {"NO_COLOR": "1"}, False, id="NO_COLOR"),
    pytest.param(["--json"], {}, False, id="json"),
])
def test_colour_on_a_terminal(node, without_agent, flags, env, coloured):
    node.sim("ecc", 1)
    with Terminal(*without_agent(node, "status", *flags), env=env) as terminal:
        output = terminal.read_to_end()
    assert b"UncorrectableEcc" in output
    assert bool(COLOUR.search(output)) == coloured


def test_colour_in_a_pipe_only_on_request(node, without_agent):
    node.sim("ecc", 1)
    result = gpuwarden(*without_agent(node, "status", "--color=always"))
    assert COLOUR.search(result.stdout.encode())


def test_watch_shows_a_fault_as_it_happens(node, start_agent):
    agent = start_agent(node)
    agent.wait_until_ready()
    with Terminal(*agent.command("status", "--watch")) as terminal:
        wait_until(lambda: b"V100" in terminal.read(), "the first table")
        assert b"UncorrectableEcc" not in terminal.output
        node.sim("ecc", 1)
        wait_until(lambda: b"UncorrectableEcc" in terminal.read(), "the fault to show")
        terminal.process.send_signal(signal.SIGINT)
        terminal.read_to_end()


def test_topology_shows_both_directions_of_every_pair(make_node, ask, source):
    node = make_node("h100x4-one-sided")
    run = ask(node)
    topology = json.loads(run("topology", "--json").stdout)
    links = topology["links"]
    assert topology["source"] == source
    assert [gpu["uuid"] for gpu in topology["gpus"]] == node.uuids
    assert [(link["a"], link["b"]) for link in links] == list(itertools.combinations(range(4), 2))
    reported = node.nvlinks()
    for link in links:
        there, back = reported[link["a"], link["b"]], reported[link["b"], link["a"]]
        assert (link["nvlinks_a_to_b"], link["nvlinks_b_to_a"]) == (there, back)
        assert link["nvlinks"] == min(there, back)

    matrix = run("topology")
    assert matrix.returncode == 0
    assert [link["label"] for link in links if link["label"] not in matrix.stdout] == []


def test_hostile_gpu_name_stays_text_on_the_terminal_and_in_json(make_node, ask):
    run = ask(make_node(edit=per_gpu("name", [HOSTILE_NAME])))
    assert json.loads(run("status", "--json").stdout)["gpus"][0]["name"].startswith('a"b\\c')
    for command in ("status", "topology"):
        output = run(command).stdout
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]|^level=", output, re.MULTILINE)


def test_hostile_gpu_name_stays_text_in_metrics_and_the_log(make_node, serve):
    node = make_node(edit=per_gpu("name", [HOSTILE_NAME]))
    node.sim("ecc", 0)
    agent, _ = serve(node, log_level="debug")
    name = agent.metrics().labels("gpu_info", uuid=node.uuids[0])["name"]
    assert name.startswith('a"b\\c') and name.endswith("%s%n")
    assert all(line.startswith("time=") and line.isprintable() for line in agent.log.splitlines())
