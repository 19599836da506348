"""The labels, annotations and gate that sliceq reads and writes."""

PREFIX = "sliceq/"

# Users write these.
PROJECT = "sliceq/project"
PROJECTS = "sliceq/projects"
GROUP = "sliceq/group"
GROUP_SIZE = "sliceq/group-size"
GATE = "sliceq/grant"
SETTINGS = (
    "pool",
    "queue",
    "qos",
    "tier",
    "reservation",
    "priority",
    "for",
    "borrow",
    "resumable",
    "same-rack",
    "any-block",
    "tags",
    "placement",
)
"""Each is a label or an annotation, after the prefix."""

# The controller writes these.
WORKLOAD = "sliceq/workload"
"""A label of a pod template: whose pods these are."""
SUBMITTED = "sliceq/submitted"
"""A label of a Job that `sliceq submit` made, and of its pods: a digest of its request."""
ENDED = "sliceq/ended"
"""The request that sliceq ended. The workload is not queued again once that record has expired."""
REQUEST = "sliceq/request"
WORK = "sliceq/work"
ATTEMPT = "sliceq/attempt"
RANK = "sliceq/rank"
HOST = "sliceq/host"
FAILURE = "sliceq/failure"

KNOWN = frozenset(
    {PROJECT, GROUP, GROUP_SIZE, WORKLOAD, SUBMITTED, ENDED, REQUEST, WORK, ATTEMPT, RANK, HOST, FAILURE}
    | {PREFIX + each for each in SETTINGS}
)

COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
