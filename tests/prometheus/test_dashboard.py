"""The dashboard's queries, put to Prometheus as Grafana would put them."""
import json
import re
from string import Template

from harness.paths import ROOT

DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())
LABEL_VALUES = re.compile(r"label_values\((.*), (\w+)\)")


def test_every_query_returns_data_for_the_fleet_and_for_one_pod(node, pods, serve, scrape):
    agent, plugin = serve(node, grace_period="200ms")
    prometheus = scrape(agent)
    plugin.visible_devices([node.uuids[0]])
    pod = pods.add("trainer", [node.uuids[0]])
    # Stuck, so that the one pod is also a culprit.
    node.add_process(0, 4242, mib=500, util=40, state="D", cgroup=pod.cgroup())
    node.sim("xid", 0, 31)

    everything, one_pod = {"__rate_interval": "1m"}, {"__rate_interval": "1m"}
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            selector, label = LABEL_VALUES.fullmatch(variable["query"]).groups()
            series = prometheus.wait_for_data(Template(selector).substitute(one_pod))
            values = {item["metric"][label] for item in series}
            one_pod[variable["name"]] = node.uuids[0] if node.uuids[0] in values else min(values)
            everything[variable["name"]] = variable["allValue"]
    assert (one_pod["gpu"], one_pod["pod"]) == (node.uuids[0], "trainer")

    for panel in DASHBOARD["panels"]:
        assert panel["type"] == "row" or panel["targets"]
        for target in panel.get("targets", []):
            for variables in (everything, one_pod):
                # The comparison drops NaN, which Grafana would draw as nothing.
                expression = f"({Template(target['expr']).substitute(variables)}) >= 0"
                labels = prometheus.wait_for_data(expression)[0]["metric"]
                assert set(re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))) <= set(labels)
