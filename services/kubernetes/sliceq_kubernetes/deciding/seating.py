"""Which of a grant's places each pod has."""

from collections.abc import Sequence
from typing import NamedTuple

from sliceq.hosts.cluster import Request
from sliceq_kubernetes.deciding import marks
from sliceq_kubernetes.deciding.objects import Pod, number_in
from sliceq_kubernetes.deciding.workloads import Workload


class Seating(NamedTuple):
    seated: dict[int, Pod]
    """By place, those that are pinned already."""
    new: dict[int, Pod]
    strays: list[Pod]
    """Those that are past their gate, and have no place."""


def seating_of(workload: Workload, request: Request, resource: str, pods: Sequence[Pod]) -> Seating:
    """`pods` are the live ones that need chips. A place is taken until its pod is gone, and a gated pod may wait."""
    seating = Seating({}, {}, [])
    for pod in pods:
        if not pod.is_gated:
            place = number_in(pod.meta.marks.get(marks.RANK))
            is_open = place is not None and place < len(request.places) and place not in seating.seated
            if is_open and place is not None and request.places[place] == (pod.host, pod.chips[resource]):
                seating.seated[place] = pod
            else:
                seating.strays.append(pod)

    def seat(pod: Pod, places: range) -> bool:
        for place in places:
            is_free = place < len(request.places) and place not in seating.seated and place not in seating.new
            if is_free and request.places[place][1] == pod.chips[resource]:
                seating.new[place] = pod
                return True
        return False

    choices = [(pod, *_places_for(pod, workload, request, resource)) for pod in pods if pod.is_gated]
    for pod, places in [(pod, places) for pod, own, places in choices if not seat(pod, own)]:
        seat(pod, places)
    return seating


def _places_for(pod: Pod, workload: Workload, request: Request, resource: str) -> tuple[range, range]:
    """The one that its index gives it, if any, and all that it may have."""
    if workload.kind is None:
        return range(0), range(len(request.places))
    member, start = workload.kind.member(pod.labels), 0
    for each in (each for each in workload.sets if resource in each.chips):
        if each.template == member.template and member.slice < each.slices:
            places = range(start + member.slice * each.pods, start + (member.slice + 1) * each.pods)
            return range(0) if member.number is None else places[member.number % each.pods :][:1], places
        start += each.pods * each.slices
    return range(0), range(0)
