"""What each request runs, and as whom."""

import msgspec

from sliceq.model.resource import Resource
from sliceq.parsing.documents import validate
from sliceq.parsing.jobs import JobDocument
from sliceq_status.agents.orders import Launch
from sliceq_status.catalog import Catalog


class Launches:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def of(self, resource: Resource) -> Launch:
        job = msgspec.json.decode(self._catalog.definition_of(resource).queued_resource).get("job")
        return Launch(job and validate(JobDocument, job))
