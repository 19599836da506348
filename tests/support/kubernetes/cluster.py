"""A real etcd, API server, controller manager and scheduler, on loopback. No kubelet runs."""

import json
import os
import secrets
import signal
import ssl
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import httpx

from sliceq.runtime.ports import free_ports
from sliceq_cli.stack.children import Child, stop_together
from tests.support.processes import SLICEQ, eventually

CONTROLLER = Path(__file__).parents[3] / "deploy/kubernetes-controller"
GPU = "nvidia.com/gpu"
GROUPS = {
    "jobs": "batch/v1",
    "jobsets": "jobset.x-k8s.io/v1alpha2",
    "pytorchjobs": "kubeflow.org/v1",
    "rayjobs": "ray.io/v1",
}


def _command(program, flags):
    return [program, *(f"--{flag}={value}" for flag, value in flags.items())]


def path_of(plural, namespace=None, name=None):
    root = f"/apis/{GROUPS[plural]}" if plural in GROUPS else "/api/v1"
    return "/".join(filter(None, (root, namespace and f"namespaces/{namespace}", plural, name)))


class Cluster:
    def __init__(self, folder):
        self.folder, self.children, self._commands = folder, {}, {}
        self._etcd, self._peer, self._port = free_ports(3)
        self.url, self._token = f"https://127.0.0.1:{self._port}", secrets.token_hex()
        self._authority = folder / "apiserver.crt"
        self.kubeconfig = self._write_kubeconfig("admin", self._token)

    def __enter__(self):
        folder, etcd, peer = self.folder, f"http://127.0.0.1:{self._etcd}", f"http://127.0.0.1:{self._peer}"
        (folder / "tokens.csv").write_text(f"{self._token},test,test,system:masters\n")
        subprocess.run(["openssl", "genrsa", "-out", folder / "accounts.key", "2048"], check=True, capture_output=True)
        etcd_flags = {
            "data-dir": folder / "etcd",
            "listen-client-urls": etcd,
            "advertise-client-urls": etcd,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
        }
        server_flags = {
            "etcd-servers": etcd,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",  # it would refuse a loopback address
            "secure-port": self._port,
            "cert-dir": folder,
            "token-auth-file": folder / "tokens.csv",
            "authorization-mode": "RBAC",
            "kubelet-preferred-address-types": "InternalIP",
            "service-account-issuer": "https://127.0.0.1",
            "service-account-key-file": folder / "accounts.key",
            "service-account-signing-key-file": folder / "accounts.key",
            "service-cluster-ip-range": "10.96.0.0/24",
        }
        try:
            self.start("etcd", _command("etcd", etcd_flags))
            self.start("kube-apiserver", _command("kube-apiserver", server_flags))
            self.await_ready()
        except BaseException:
            self.__exit__()
            raise
        trust = ssl.create_default_context(cafile=self._authority)
        headers = {"authorization": f"Bearer {self._token}"}
        self.http = httpx.Client(base_url=self.url, headers=headers, verify=trust, timeout=60, trust_env=False)
        return self

    def __exit__(self, *_):
        for child in self.children.values():
            child.process.kill()
        stop_together(list(self.children.values()))

    def start(self, name, command=None):
        """Again, if it has no command."""
        command = self._commands[name] = command or self._commands[name]
        self.children[name] = Child(name, list(map(str, command)), self.folder / f"{name}.log", self.folder)

    def kill(self, name):
        os.killpg(self.children[name].process.pid, signal.SIGKILL)
        self.children.pop(name).await_end()

    def until(self, probe, seconds=90):
        def while_all_run():
            for child in list(self.children.values()):
                assert child.process.poll() is None, f"{child.name}: {child.log.read_text()[-5000:]}"
            return probe()

        return eventually(while_all_run, seconds)

    def await_ready(self):
        self.until(lambda: self.kubectl("get", "--raw=/readyz").returncode == 0 or time.sleep(0.3))

    def start_controllers(self, calls_a_second=200):
        common = {
            "kubeconfig": self.kubeconfig,
            "secure-port": 0,
            "leader-elect": "false",
            "kube-api-qps": calls_a_second,
            "kube-api-burst": calls_a_second,
        }
        own = {"controllers": "job,garbagecollector,serviceaccount", "flex-volume-plugin-dir": self.folder / "flex"}
        self.start("kube-controller-manager", _command("kube-controller-manager", common | own))
        self.start("kube-scheduler", _command("kube-scheduler", common))

    def _write_kubeconfig(self, name, token):
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "c", "cluster": {"server": self.url, "certificate-authority": str(self._authority)}}],
            "users": [{"name": "u", "user": {"token": token}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "c",
        }
        (file := self.folder / f"{name}.kubeconfig").write_text(json.dumps(config))
        return file

    def kubectl(self, *arguments):
        command = ["kubectl", f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder}/cache", *arguments]
        return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=200)

    def must(self, *arguments):
        result = self.kubectl(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def install_sliceq(self):
        """All of deploy/kubernetes-controller. Gives a kubeconfig of its service account."""
        self.must("apply", "--kustomize", CONTROLLER, "--validate=strict", "--warnings-as-errors")
        token = self.must("create", "token", "controller", "--namespace=sliceq-controller", "--duration=24h").strip()
        return self._write_kubeconfig("controller", token)

    def start_sliceq(self, name, url, location, kubeconfig, *flags, program=(SLICEQ,)):
        """Gives its URL."""
        (port,) = free_ports(1)
        where = ["--url", url, "--location", location, "--kubeconfig", kubeconfig, "--port", port]
        where = [*where, "--allow-unauthenticated"]
        self.start(name, [*program, "serve", "kubernetes", *where, "--worker-id", name, *flags])
        return f"http://127.0.0.1:{port}"

    def call(self, method, path, body=None, **parameters):
        headers = {"content-type": "application/merge-patch+json"} if method == "PATCH" else {}
        response = self.http.request(method, path, json=body, params=parameters, headers=headers)
        if response.is_error:
            raise httpx.HTTPStatusError(response.text, request=response.request, response=response)
        return response.json()

    def create(self, body, namespace=None, **parameters):
        return self.call("POST", path_of(f"{body['kind'].lower()}s", namespace), body, **parameters)

    def list(self, plural, namespace=None, **parameters):
        return self.call("GET", path_of(plural, namespace), **parameters)["items"]

    def add_namespace(self, name, projects):
        self.create({"kind": "Namespace", "metadata": {"name": name, "annotations": {"sliceq/projects": projects}}})
        with suppress(httpx.HTTPStatusError):  # the controller manager may be quicker
            self.create({"kind": "ServiceAccount", "metadata": {"name": "default"}}, name)

    def add_node(self, name, chips=8, labels=None, kubelet_port=None):
        status = {
            "capacity": {"cpu": "64", "memory": "512Gi", "pods": "110", GPU: str(chips)},
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        if kubelet_port:
            status["addresses"] = [{"type": "InternalIP", "address": "127.0.0.1"}]
            status["daemonEndpoints"] = {"kubeletEndpoint": {"Port": kubelet_port}}
        meta = {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}}
        self.create({"kind": "Node", "metadata": meta, "status": status})
        self.call("PATCH", path_of("nodes", name=name), {"spec": {"taints": None}})
