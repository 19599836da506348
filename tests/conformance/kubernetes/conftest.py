import json
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest

from sliceq import Client, HostState
from sliceq.model.lifecycle import OVER
from tests.support.kubernetes.cluster import Cluster, path_of
from tests.support.kubernetes.kubelets import Kubelets
from tests.support.processes import metric, sliceq
from tests.support.up import Up

NODES = {"n1": "a", "n2": "a", "n3": "b", "n4": "b"}
"""With their blocks."""
DEFINITIONS = {
    "sigs.k8s.io/jobset@v0.10.1": "config/components/crd/bases/jobset.x-k8s.io_jobsets.yaml",
    "github.com/kubeflow/training-operator@v1.9.3": "manifests/base/crds/kubeflow.org_pytorchjobs.yaml",
    "github.com/ray-project/kuberay/ray-operator@v1.4.2": "config/crd/bases/ray.io_rayjobs.yaml",
}
"""The custom kinds, as their makers publish them."""


def location(nodes=NODES, **driver):
    racks = {b: {"block": b, "hosts": [node for node in nodes if nodes[node] == b]} for b in sorted({*nodes.values()})}
    driver = {"kind": "kubernetes", "silenceSeconds": 60, **driver}
    return {"pools": {"h100": {"chipsPerHost": 8, "driver": driver, "racks": racks}}}


def definition_files(folder):
    for module, file in DEFINITIONS.items():
        found = subprocess.run(["go", "mod", "download", "-json", module], cwd=folder, capture_output=True, check=True)
        yield Path(json.loads(found.stdout)["Dir"]) / file


class Site:
    """sliceq with tokens, and a cluster whose controller has only the rights of deploy/."""

    def __init__(self, folder, stack):
        self.ungranted = []
        self.tokens = {
            name: sliceq("token", "create", name, *flags, "--tokens", folder / "tokens.yaml").stdout.strip()
            for name, flags in (("ada", ["--operator"]), ("controller", ["--pools", "h100", "--location", "lab"]))
        }
        self.up = Up(folder, {"lab": location()}, "--tokens", folder / "tokens.yaml")
        stack.push(self.up)
        self.cluster = cluster = stack.enter_context(Cluster(folder))
        cluster.must("create", *(f"--filename={file}" for file in definition_files(folder)))
        self.kubeconfig = cluster.install_sliceq()
        cluster.start_controllers()
        self.kubelets = stack.enter_context(Kubelets(cluster, self._check_grant))
        for node in NODES:
            self.add_node(node, NODES[node])
        cluster.add_namespace("team", "vision, speech")
        account = "--serviceaccount=sliceq-controller:controller"
        cluster.must("create", "rolebinding", "sliceq", "--clusterrole=sliceq-submit", account, "--namespace=team")
        self.up.__enter__()
        self.client = stack.enter_context(Client(self.up.url, token=self.tokens["ada"], location="lab"))
        self.acting, self.url = "controller", self.start_controller("controller")
        """The replica that acts."""
        self.until_hosts_are_up()

    def add_node(self, name, block):
        labels = {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3", "nvidia.com/gpu.clique": block}
        self.cluster.add_node(name, labels=labels, kubelet_port=self.kubelets.port)

    def start_controller(self, name, **how):
        flags = "--token", self.tokens["controller"]
        return self.cluster.start_sliceq(name, self.up.url, "lab", self.kubeconfig, *flags, **how)

    def _check_grant(self, pod):
        """Whenever a pod that is sliceq's starts, a request must hold its Node."""
        notes, node = pod["metadata"].get("annotations", {}), pod["spec"]["nodeName"]
        is_ours = any(key.startswith("sliceq/") for key in pod["metadata"].get("labels", {}))
        if is_ours and pod["spec"]["containers"][0]["resources"]:
            holders = next(host.holders for host in self.client.hosts() if host.host == node)
            if notes.get("sliceq/request") not in [name.rpartition("/")[2] for name in holders]:
                self.ungranted.append(pod["metadata"]["name"])

    def apply_fleet(self, *nodes, **driver):
        self.client.apply_fleet({"locations": {"lab": location(*nodes, **driver)}})

    def until(self, probe):
        assert self.kubelets.is_alive
        return self.cluster.until(probe, 60)

    def hosts(self):
        return {host.host: host for host in self.client.hosts()}

    def until_hosts_are_up(self):
        self.until(lambda: all(host.state is HostState.UP and not host.drained_chips for host in self.client.hosts()))

    def create(self, body, namespace="team"):
        return self.cluster.create(body, namespace)

    def get(self, plural, name):
        return self.cluster.call("GET", path_of(plural, "team", name))

    def patch(self, plural, name, body):
        return self.cluster.call("PATCH", path_of(plural, None if plural == "nodes" else "team", name), body)

    def delete(self, plural, name, policy="Background"):
        self.cluster.call("DELETE", path_of(plural, "team", name), propagationPolicy=policy)

    def requests(self, name):
        return [each for each in self.client.list() if each.name.rpartition("/team.")[2][:-9] == name]

    def request(self, name, state, attempt=None):
        """The workload's only one, once it is so."""
        self.until(lambda: any(each.state is state and attempt in (None, each.attempt) for each in self.requests(name)))
        (request,) = self.requests(name)
        return request

    def pods(self, name=""):
        return [pod for pod in self.cluster.list("pods", "team") if pod["metadata"]["name"].startswith(name)]

    def running(self, name):
        """The Node of each of its running pods, in the order of their names."""
        pods = (pod for pod in self.pods(name) if "deletionTimestamp" not in pod["metadata"])
        return [pod["spec"]["nodeName"] for pod in pods if pod["status"]["phase"] == "Running"]

    def finish(self, name):
        for pod in self.pods(name):
            self.kubelets.finish(pod)

    def event(self, name, reason, namespace="team"):
        selector = f"involvedObject.name={name},reason={reason},source=sliceq"
        return self.until(lambda: self.cluster.list("events", namespace, fieldSelector=selector))[-1]["message"]

    def writes(self, url=None, **labels):
        return metric(url or self.url, "sliceq_kubernetes_writes_total", **labels) or 0

    def sliceq(self, *arguments, **options):
        env = {"SLICEQ_URL": self.up.url, "SLICEQ_TOKEN": self.tokens["ada"], "SLICEQ_PROJECT": "vision"}
        return sliceq(*arguments, env=env | options.pop("env", {}), **options)

    def clear(self):
        for plural in ("jobs", "jobsets", "pytorchjobs", "rayjobs", "pods"):
            self.cluster.call("DELETE", path_of(plural, "team"), propagationPolicy="Background")
        for pod in self.pods():
            with suppress(httpx.HTTPStatusError):
                self.patch("pods", pod["metadata"]["name"], {"metadata": {"annotations": {"lingers": None}}})
        self.until(lambda: all(each.state in OVER for each in self.client.list()))
        self.until_hosts_are_up()


@pytest.fixture(scope="module")
def whole_site(tmp_path_factory):
    with ExitStack() as stack:
        yield Site(tmp_path_factory.mktemp("site"), stack)


@pytest.fixture
def site(whole_site):
    yield whole_site
    whole_site.clear()
    ungranted, whole_site.ungranted = whole_site.ungranted, []
    assert ungranted == []
