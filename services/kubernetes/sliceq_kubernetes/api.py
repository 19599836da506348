"""The API server, through lightkube. Objects are plain JSON, so that one code serves every kind."""

from collections.abc import AsyncIterator
from functools import cache
from pathlib import Path
from typing import Any

import httpx2
import msgspec
import yaml
from lightkube import ALL_NS, ApiError, AsyncClient, ConfigError, KubeConfig
from lightkube.generic_resource import GenericGlobalResource, GenericNamespacedResource, create_api_info
from lightkube.operators import exists
from lightkube.types import PatchType

from sliceq.model.errors import SliceqError
from sliceq_kubernetes.deciding import marks
from sliceq_kubernetes.deciding.kinds import KINDS
from sliceq_kubernetes.deciding.objects import NAMESPACE, NODE, Json, Pod, Type
from sliceq_kubernetes.deciding.plans import Verb, Write

ERRORS = (httpx2.HTTPError, OSError, msgspec.DecodeError, ConfigError)
"""All that a server which is down, or says no, can raise."""
WATCH_SECONDS = 300

_PAGE = 500


def code_of(error: Exception) -> int | None:
    if isinstance(error, ApiError):
        return error.status.code
    return error.response.status_code if isinstance(error, httpx2.HTTPStatusError) else None


def in_words(error: Exception) -> str:
    return str(error) or type(error).__name__


@cache
def _class_of(type_: Type, action: str | None = None) -> Any:
    base = GenericGlobalResource if type_ in (NODE, NAMESPACE) else GenericNamespacedResource
    info = create_api_info(*type_)
    info.action = action
    return type(type_.kind, (base,), {"_api_info": info})


def _everywhere(type_: Type) -> dict[str, Any]:
    """Every pod is watched, since any may take chips."""
    labels = {marks.PROJECT: exists()} if type_ in KINDS else None
    return {"namespace": None if type_ in (NODE, NAMESPACE) else ALL_NS, "labels": labels}


class Api:
    def __init__(self, kubeconfig: Path | None) -> None:
        try:
            config = KubeConfig.from_file(kubeconfig) if kubeconfig else KubeConfig.from_env()
            self._client = AsyncClient(config, field_manager="sliceq", timeout=httpx2.Timeout(30, connect=5))
        except (ConfigError, OSError, yaml.YAMLError, KeyError, TypeError, AttributeError) as error:
            source = kubeconfig or "the pod's service account, $KUBECONFIG or ~/.kube/config"
            problem = type(error).__name__ if isinstance(error, yaml.YAMLError) else error  # it would quote a token
            raise SliceqError(f"No cluster is described by {source} ({problem}); see --kubeconfig.") from None

    def list(self, type_: Type) -> Any:
        """To iterate over asynchronously. It then has a `resourceVersion`."""
        return self._client.list(_class_of(type_), chunk_size=_PAGE, **_everywhere(type_))

    def watch(self, type_: Type, version: str) -> Any:
        """An asynchronous generator of each change's type and object."""
        where = _everywhere(type_)
        return self._client.watch(_class_of(type_), resource_version=version, server_timeout=WATCH_SECONDS, **where)

    async def write(self, write: Write) -> Json | None:
        """Gives the object, after a patch."""
        client: Any = self._client
        class_ = _class_of(write.type, "status" if write.verb is Verb.PATCH_STATUS else None)
        if write.verb is Verb.CREATE:
            await client.create(class_(write.body), namespace=write.namespace)
        elif write.verb is Verb.DELETE:
            # lightkube's own `delete` cannot name the version that the object must still have.
            how = {
                "gracePeriodSeconds": write.grace_seconds,
                "propagationPolicy": "Background",
                "resourceVersion": write.version,
            }
            await client._client.request("delete", res=class_, name=write.name, namespace=write.namespace, params=how)
        else:
            form = PatchType.JSON if isinstance(write.body, list) else PatchType.MERGE
            patched: Json = await client.patch(
                class_, write.name, write.body, namespace=write.namespace, patch_type=form
            )
            return patched
        return None

    async def log(self, pod: Pod, tail: int | None, follow: bool) -> AsyncIterator[str]:
        """Each line begins with its time."""
        name, namespace = pod.meta.name, pod.meta.namespace
        if follow:  # lightkube raises a proper error only when it does not follow
            async for _ in self._client.log(name, namespace=namespace, container="job", tail_lines=0):
                pass
        async for line in self._client.log(
            name, namespace=namespace, container="job", tail_lines=tail, follow=follow, timestamps=True
        ):
            yield line


async def list_nodes(kubeconfig: Path | None) -> list[Json]:
    try:
        return [node async for node in Api(kubeconfig).list(NODE)]
    except ERRORS as error:
        raise SliceqError(f"Cannot list the cluster's Nodes: {in_words(error)}.") from None
