"""A real one-node Kubernetes, through tests/cluster/kube-sandbox."""
import json
import os
import shutil
import subprocess

from .paths import KUBE_BIN, ROOT
from .wait import wait_until

KUBE_SANDBOX = ROOT / "tests/cluster/kube-sandbox"
RESOURCE = "nvidia.com/gpu"
PATIENCE_S = 120


def why_no_cluster():
    if os.geteuid() != 0:
        return "real Kubernetes needs root"
    if not (KUBE_BIN / "kubelet").exists():
        cause = "`make test` installs it" if shutil.which("micromamba") else "it needs micromamba"
        return f"there is no Kubernetes in {KUBE_BIN}; {cause}"
    if subprocess.run(["unshare", "--mount", "--pid", "--net", "--fork", "true"]).returncode != 0:
        return "real Kubernetes needs the right to make namespaces"
    return None


class Cluster:
    def __init__(self, directory):
        self.directory = directory
        self.launcher = [KUBE_SANDBOX, "exec", directory]

    def sandbox(self, verb, *args, stdin=""):
        result = subprocess.run(
            [KUBE_SANDBOX, verb, self.directory, *args], input=stdin, capture_output=True,
            text=True, env={**os.environ, "KUBE_BIN": str(KUBE_BIN)})
        assert result.returncode == 0, f"kube-sandbox {verb} {args}: {result.stderr}"
        return result.stdout

    def kubectl(self, *args, stdin=""):
        return self.sandbox("exec", "kubectl", *args, stdin=stdin)

    def get(self, name):
        return json.loads(self.kubectl("get", name, "--output=json"))

    def wait_until(self, condition, what):
        __tracebackhide__ = True
        return wait_until(condition, what, timeout=PATIENCE_S, interval=0.5)

    def wait_for_gpus(self, capacity, allocatable):
        def counts():
            status = self.get("node/sandbox")["status"]
            return [int(status[key].get(RESOURCE, 0)) for key in ("capacity", "allocatable")]

        self.wait_until(
            lambda: counts() == [capacity, allocatable],
            f"the node to show {capacity} GPUs, {allocatable} of them allocatable")

    def create_pod(self, name, gpus):
        """A pod that prints the GPUs it was given, then holds them."""
        container = {
            "name": "main",
            "image": "localhost/busybox:1",
            "command": ["sh", "-c", 'echo "$NVIDIA_VISIBLE_DEVICES"; exec sleep inf'],
            "resources": {"limits": {RESOURCE: gpus}},
        }
        self.kubectl("create", "--filename=-", stdin=json.dumps({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name},
            "spec": {
                "containers": [container], "restartPolicy": "Never",
                "terminationGracePeriodSeconds": 1},
        }))

    def gpus_seen_by(self, name):
        """Waits for a pod to run, and returns the set of UUIDs that it printed."""
        def is_running():
            status = self.get(f"pod/{name}")["status"]
            assert status["phase"] in ("Pending", "Running"), status
            return status["phase"] == "Running"

        self.wait_until(is_running, f"pod {name} to run")
        line = self.wait_until(lambda: self.kubectl("logs", name), f"pod {name} to print")
        return set(line.strip().split(","))

    def run_pod(self, name, gpus):
        self.create_pod(name, gpus)
        return self.gpus_seen_by(name)

    def wait_until_unschedulable(self, name):
        def scheduler_says():
            conditions = self.get(f"pod/{name}")["status"].get("conditions", [])
            return " ".join(condition.get("message", "") for condition in conditions)

        self.wait_until(
            lambda: f"Insufficient {RESOURCE}" in scheduler_says(), f"pod {name} to find no GPU")

    def delete_pods(self, *names):
        self.kubectl("delete", "pod", f"--timeout={PATIENCE_S}s", *(names or ["--all"]))
