"""The proxy of `make chaos` does the harm that it is counted for, to that pair alone."""

import os
import socket
from contextlib import ExitStack, closing

import pytest

from tests.chaos.network import LOOPBACK, Harm, Network
from tests.support.processes import eventually

OUT, BACK = ("worker", "broker"), ("broker", "worker")


@pytest.fixture
def link():
    """The network, and both ends of a connection whose caller it has to look up."""
    with ExitStack() as stack:
        network = stack.enter_context(closing(Network(lambda: {"worker": os.getpid()})))
        server = stack.enter_context(socket.create_server((LOOPBACK, 0)))
        front = network.front("broker", server.getsockname()[1])
        near = stack.enter_context(socket.create_connection((LOOPBACK, front), 30))
        far = stack.enter_context(server.accept()[0])
        far.settimeout(30)
        assert passes(near, far)
        yield network, near, far


def passes(sender, receiver):
    sender.send(b"x")
    return receiver.recv(1) == b"x"


@pytest.mark.parametrize("delay", [float("inf"), 3600])
def test_a_harmed_direction_holds_what_is_sent_until_the_harm_is_over(link, delay):
    network, near, far = link
    with network.harmed(harm := Harm({OUT}, delay)):
        near.send(b"late")
        eventually(lambda: harm.was_felt)
        assert passes(far, near)
        far.setblocking(False)
        with pytest.raises(BlockingIOError):
            far.recv(4)
    far.settimeout(30)
    assert far.recv(4) == b"late"


def test_a_slow_link_delivers(link):
    network, near, far = link
    with network.harmed(harm := Harm({OUT, BACK}, 0.01)):
        assert passes(near, far)
    assert harm.was_felt


def test_a_reset_reaches_both_ends(link):
    network, *ends = link
    with network.harmed(Harm({OUT, BACK}, resets=True)):
        for end in ends:
            with pytest.raises(ConnectionResetError):
                end.recv(1)


def test_harm_to_another_pair_is_not_felt(link):
    network, near, far = link
    with network.harmed(harm := Harm({("client", "broker"), ("broker", "client")})):
        assert passes(near, far)
        assert passes(far, near)
    assert not harm.was_felt
