"""A number for each host, kept so that "which hosts have at least so much" does not visit the hosts."""

from sliceq.core.index.layout import HostSet, numbers_in


class Amounts:
    """A bit-sliced index: for each binary digit, the set of hosts whose number has it."""

    def __init__(self, hosts: int) -> None:
        self._amounts = [0] * hosts
        self._with_digit: list[HostSet] = []

    def set(self, host: int, amount: int) -> None:
        amount, bit, with_digit = max(0, amount), 1 << host, self._with_digit
        with_digit += [0] * (amount.bit_length() - len(with_digit))
        for digit in numbers_in(self._amounts[host] ^ amount):
            with_digit[digit] ^= bit
        self._amounts[host] = amount

    def at_least(self, amount: int, hosts: HostSet) -> HostSet:
        """Of these hosts. It compares from the highest digit down."""
        if amount.bit_length() > len(self._with_digit):
            return 0
        greater, equal_so_far, digit = 0, hosts, len(self._with_digit)
        while equal_so_far and digit:
            digit -= 1
            having = equal_so_far & self._with_digit[digit]
            if amount >> digit & 1:
                equal_so_far = having
            else:
                greater |= having
                equal_so_far ^= having
        return greater | equal_so_far
