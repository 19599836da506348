"""Stands in for every Node's kubelet. A pod of `sliceq submit` really runs, as a process; any other only says so.

A pod's annotations steer it: with `never-ready` it never is, and with `lingers` it outlives its deletion.
"""

import base64
import itertools
import os
import re
import ssl
import subprocess
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import httpx
import trustme

from tests.support.kubernetes.cluster import path_of

MISSING_IMAGE = "no-such-image"


def _path(pod):
    return path_of("pods", pod["metadata"]["namespace"], pod["metadata"]["name"])


class Kubelets:
    def __init__(self, cluster, on_start):
        self._cluster, self._on_start = cluster, on_start
        self._processes, self._is_over = {}, threading.Event()
        self.dead_nodes = set()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._log_handler())
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)
        self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self._threads = [threading.Thread(target=each) for each in (self._run, self._server.serve_forever)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._is_over.set()
        self._server.shutdown()
        for thread in self._threads:
            thread.join()
        for process in self._processes.values():
            process.kill()
            process.wait()

    @property
    def is_alive(self):
        return all(thread.is_alive() for thread in self._threads)

    def finish(self, pod, code=0):
        state = {"terminated": {"exitCode": code, "reason": "Error" if code else "Completed"}}
        self._set(pod, "Failed" if code else "Succeeded", state)

    def _set(self, pod, phase, state, is_ready=False, version=None):
        container = {key: pod["spec"]["containers"][0][key] for key in ("name", "image")}
        status = {
            "phase": phase,
            "conditions": [{"type": "Ready", "status": str(is_ready)}],
            "containerStatuses": [{**container, "imageID": "", "ready": is_ready, "restartCount": 0, "state": state}],
        }
        meta = {"metadata": {"resourceVersion": version}} if version else {}
        self._cluster.call("PATCH", f"{_path(pod)}/status", {**meta, "status": status})

    def _run(self):
        while not self._is_over.wait(0.1):
            with suppress(httpx.HTTPError):
                for pod in self._cluster.list("pods", fieldSelector="spec.nodeName!=", resourceVersion=0):
                    if pod["spec"]["nodeName"] not in self.dead_nodes:
                        with suppress(httpx.HTTPError):
                            self._step(pod)

    def _step(self, pod):
        meta, phase = pod["metadata"], pod["status"]["phase"]
        notes, process = meta.get("annotations", {}), self._processes.get((meta["namespace"], meta["name"]))
        must_stop = ("deletionTimestamp" in meta or "activeDeadlineSeconds" in pod["spec"]) and "lingers" not in notes
        if phase in ("Succeeded", "Failed"):
            if "deletionTimestamp" in meta:
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": meta["uid"]}}
                self._cluster.call("DELETE", _path(pod), options)
        elif process and (code := process.poll()) is not None:
            self.finish(pod, code if code >= 0 else 128 - code)
        elif must_stop:
            process.terminate() if process else self.finish(pod, 143)
        elif pod["spec"]["containers"][0]["image"] == MISSING_IMAGE:
            self._set(pod, "Pending", {"waiting": {"reason": "ImagePullBackOff", "message": "Back-off pulling image"}})
        elif phase == "Pending":
            if "sliceq/submitted" in meta.get("labels", {}) and not process:
                self._processes[meta["namespace"], meta["name"]] = self._launch(pod)
            self._on_start(pod)
            self._set(pod, "Running", {"running": {}}, "never-ready" not in notes, meta["resourceVersion"])

    def _log_of(self, namespace, name):
        return self._cluster.folder / f"{namespace}.{name}.out"

    def _launch(self, pod):
        meta, (container,) = pod["metadata"], pod["spec"]["containers"]

        def secret(name, key):
            return base64.b64decode(self._cluster.call("GET", path_of("secrets", meta["namespace"], name))["data"][key])

        fields = {f"metadata.{part}['{k}']": v for part in ("labels", "annotations") for k, v in meta[part].items()}
        fields["spec.nodeName"], env = pod["spec"]["nodeName"], {"PATH": os.defpath}
        for each in container["env"]:
            source = each["valueFrom"]
            env[each["name"]] = (
                fields[source["fieldRef"]["fieldPath"]]
                if "fieldRef" in source
                else secret(**source["secretKeyRef"]).decode()
            )
        words = [
            re.sub(r"\$\$|\$\((\w+)\)", lambda m: env.get(m[1], m[0]) if m[1] else "$", w) for w in container["command"]
        ]
        mounts = {each["name"]: each["mountPath"] for each in container["volumeMounts"]}
        for volume in (each for each in pod["spec"]["volumes"] if "secret" in each):
            for item in volume["secret"]["items"]:
                file = self._cluster.folder / f"{meta['name']}.{item['path']}"
                file.write_bytes(secret(volume["secret"]["secretName"], item["key"]))
                file.chmod(item["mode"])
                words = [file if word == f"{mounts[volume['name']]}/{item['path']}" else word for word in words]
        with self._log_of(meta["namespace"], meta["name"]).open("wb") as log:
            folder = container.get("workingDir", self._cluster.folder)
            return subprocess.Popen(words, env=env, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def _log_handler(self):
        kubelets = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                url = urlsplit(self.path)
                _, _, namespace, name, _ = url.path.split("/")
                query, process = parse_qs(url.query), kubelets._processes[namespace, name]
                self.send_response(200)
                self.end_headers()
                with kubelets._log_of(namespace, name).open("rb") as log, suppress(OSError):
                    stamps = (f"2027-01-01T00:00:00.{number:09}Z ".encode() for number in itertools.count())

                    def new_lines():
                        return [next(stamps) * ("timestamps" in query) + line for line in log]

                    lines = new_lines()
                    self.wfile.writelines(lines[max(0, len(lines) - int(query.get("tailLines", [len(lines)])[0])) :])
                    while "follow" in query:
                        is_over = process.poll() is not None
                        self.wfile.writelines(new_lines())
                        if is_over:
                            break
                        time.sleep(0.05)

            def log_message(self, *_):
                pass

        return Handler
