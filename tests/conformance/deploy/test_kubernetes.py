import contextlib
import json

import httpx
import pytest
import yaml

from sliceq import Client
from sliceq.runtime.ports import free_ports
from tests.conformance.conftest import ROOT
from tests.conformance.deploy.machine import DEPLOY, ENTRYPOINT, Machine, edited_copy, output_of
from tests.support.kubernetes.cluster import Cluster
from tests.support.processes import metric, sliceq
from tests.support.system import SERVICES


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """For an API server of our own. It has no nodes or controllers, so nothing that it stores runs."""
    with Cluster(tmp_path_factory.mktemp("kubernetes")) as cluster:
        yield cluster.kubectl


def apply(kubectl, folder, *flags):
    return kubectl("apply", "--kustomize", folder, "--validate=strict", "--warnings-as-errors", *flags)


@pytest.fixture(scope="module")
def stored(kubectl):
    """The manifests as the API server keeps them, by kind and name."""
    output_of(apply(kubectl, DEPLOY / "kubernetes"))
    items = json.loads(output_of(kubectl("get", "--kustomize", DEPLOY / "kubernetes", "--output=json")))["items"]
    return {(item["kind"], item["metadata"]["name"]): item for item in items}


@pytest.mark.parametrize(
    ("name", "old", "new", "complaint"),
    [
        ("every-deployment.yaml", "readinessProbe", "readyProbe", "readyProbe"),
        ("every-deployment.yaml", "runAsNonRoot: true", "runAsNonRoot: false", "PodSecurity"),
        ("status.yaml", "memory: 4Gi", "memory: 4Mi", "memory limit"),
    ],
)
def test_the_api_server_refuses_a_broken_manifest(kubectl, stored, tmp_path, name, old, new, complaint):
    result = apply(kubectl, edited_copy(tmp_path, f"kubernetes/{name}", old, new).parent, "--dry-run=server")
    assert result.returncode != 0
    assert complaint in result.stderr


@pytest.mark.parametrize("name", SERVICES)
def test_each_service_has_two_replicas_with_limits_a_budget_and_a_name_for_prometheus(stored, name):
    deployment, service = stored["Deployment", name]["spec"], stored["Service", name]["spec"]
    labels, (container,) = deployment["template"]["metadata"]["labels"], deployment["template"]["spec"]["containers"]
    assert deployment["replicas"] == 2
    assert container["resources"]["limits"].keys() == {"cpu", "memory"}
    assert stored["PodDisruptionBudget", name]["spec"]["selector"]["matchLabels"] == service["selector"] == labels
    assert (service["clusterIP"], service["publishNotReadyAddresses"]) == ("None", True)
    jobs = yaml.safe_load((DEPLOY / "prometheus/prometheus.yaml").read_text())["scrape_configs"]
    (lookup,) = next(job["dns_sd_configs"] for job in jobs if job["job_name"] == f"sliceq-{name}")
    (http,) = (each["containerPort"] for each in container["ports"] if each["name"] == "http")
    assert (lookup["names"], lookup["port"]) == ([name], http)


def test_the_api_server_takes_the_optional_notifier(kubectl, stored, tmp_path):
    folder = edited_copy(
        tmp_path, "kubernetes/kustomization.yaml", "status.yaml]", "status.yaml, notifier.yaml]"
    ).parent
    assert "statefulset.apps/notifier created" in output_of(apply(kubectl, folder, "--dry-run=server"))


class Pod:
    def __init__(self, machine, stored, kafka, service, number, ports):
        spec = stored["Deployment", service]["spec"]["template"]["spec"]
        assert spec["enableServiceLinks"] is False, "they would add SLICEQ_ variables"
        (self._container,) = spec["containers"]
        own_ports = {each["name"]: (str(each["containerPort"]), next(ports)) for each in self._container["ports"]}
        self.name, self.url = f"{service}-{number}", f"http://127.0.0.1:{own_ports['http'][1]}"
        variables = {}
        for source in self._container["envFrom"]:
            variables |= stored["ConfigMap", source["configMapRef"]["name"]]["data"]
        fields = {"metadata.name": self.name}
        for each in self._container.get("env", []):
            variables[each["name"]] = each.get("value") or fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
        places = {"kafka:9092": kafka, "/etc/sliceq": machine.folder, **dict(own_ports.values())}
        places["http://status:8080"] = self.url
        machine.start(self.name, [*ENTRYPOINT, *self._container["args"]], variables, places)

    def passes_probes(self):
        probes = [self._container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness")]
        assert {probe["port"] for probe in probes} == {"http"}
        with contextlib.suppress(httpx.TransportError):
            return all(httpx.get(self.url + probe["path"]).is_success for probe in probes)


def test_what_the_pods_run_grants_requests_through_a_rolling_update(stored, kafka, tmp_path):
    ports = iter(free_ports(12))
    token = output_of(sliceq("token", "create", "admin", "--operator", "--tokens", tmp_path / "tokens.yaml")).strip()
    with Machine(tmp_path) as machine:

        def start(*numbers):
            pods = [Pod(machine, stored, kafka, service, n, ports) for service in SERVICES for n in numbers]
            machine.until(lambda: all(pod.passes_probes() for pod in pods))
            return {pod.name: pod.url for pod in pods}

        urls = start(0, 1)
        assert stored["Service", "sliceq"]["spec"]["selector"] == stored["Service", "status"]["spec"]["selector"]
        fleet = (ROOT / "examples/fleet.yaml").read_text()
        output_of(sliceq("fleet", "apply", "-", "--url", urls["status-0"], "--token", token, input=fleet))
        with Client(urls["status-0"], token=token) as client:
            client.create("before", "h100-16")

        urls |= start(2)
        for old in (0, 1):
            assert machine.stop(*(f"{service}-{old}" for service in SERVICES)) == {0}
        machine.until(lambda: metric(urls["provisioner-2"], "sliceq_location_owned") == 1)
        with Client(urls["status-2"], token=token, retry_seconds=60) as client:
            client.create("after", "h100-16")
            assert [client.wait(id_, timeout=60).attempt for id_ in ("before", "after")] == [1, 1]
        assert list(machine.read_only.iterdir()) == []
