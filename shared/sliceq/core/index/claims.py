"""The chips that are claimed for preemptors, and when each claim needs another look."""

from sliceq.model.resource import Claim


class Claims:
    def __init__(self) -> None:
        self.claimants: set[str] = set()
        self.to_check: set[str] = set()
        self._waiting_for: dict[str, set[str]] = {}
        """The claimants that each victim is in the way of."""

    def add(self, claimant: str, claim: Claim) -> None:
        self.claimants.add(claimant)
        self.to_check.add(claimant)
        for victim in claim.victims:
            self._waiting_for.setdefault(victim, set()).add(claimant)

    def remove(self, claimant: str, claim: Claim) -> None:
        self.claimants.remove(claimant)
        self.to_check.discard(claimant)
        for victim in claim.victims:
            self._waiting_for[victim].remove(claimant)
            if not self._waiting_for[victim]:
                del self._waiting_for[victim]

    def note_gone(self, victim: str) -> None:
        self.to_check.update(self._waiting_for.get(victim, ()))

    def check_all(self) -> None:
        self.to_check |= self.claimants
