"""Fleets and commands, in the form that users write them."""

from sliceq.api.queued_resources import queued_resource

LOCATION = "lab"


def pool(hosts=4, chips=8, racks=None, **more):
    return {"chipsPerHost": chips, "racks": racks or {"r1": {"hosts": f"h[1-{hosts}]"}}, **more}


def location(pools=None, **more):
    return {"pools": pools or {"gpu": pool()}, **more}


def name_of(id_, project="vision", at=LOCATION):
    return f"projects/{project}/locations/{at}/queuedResources/{id_}"


def create(id_, type_="gpu-8", *, project="vision", at=LOCATION, request_id=None, body=None, **options):
    return {
        "create": {
            "parent": f"projects/{project}/locations/{at}",
            "queuedResourceId": id_,
            "queuedResource": {**queued_resource(type_, **options), **(body or {})},
            **({"requestId": request_id} if request_id else {}),
        }
    }


def verb(verb_, id_, *, project="vision", at=LOCATION, request_id=None, **more):
    return {verb_: {"name": name_of(id_, project, at), **({"requestId": request_id} if request_id else {}), **more}}


def node_specs(*types):
    return {"tpu": {"nodeSpec": [{"node": {"acceleratorType": type_}} for type_ in types]}}
