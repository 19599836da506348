"""Breaks the running product on purpose, by the name of a function, a method or a constant.

A target is written as `package.module:Class.method`. A patch raises if that name is gone, or if the function now takes
other arguments, so a check that relies on it cannot quietly stop checking.
"""

import inspect
import pkgutil
import sys
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from typing import NamedTuple
from unittest import mock


class Patch(NamedTuple):
    target: str
    substitute: Callable
    """Is given what the target is now, and returns what takes its place."""


def wrap(target, wrapper):
    """Calls to the target go to `wrapper(original, *arguments)`."""

    def substitute(original):
        inspect.signature(wrapper).bind(original, *inspect.signature(original).parameters)
        return lambda *arguments, **keywords: wrapper(original, *arguments, **keywords)

    return Patch(target, substitute)


def returns(target, value):
    """The target does nothing but return this value."""
    return wrap(target, lambda *_, **__: value)


def constant(target, change):
    """The target's value becomes `change(value)`."""
    return Patch(target, change)


@contextmanager
def applied(*patches):
    with ExitStack() as stack:
        for target, substitute in patches:
            module, _, path = target.partition(":")
            class_name, _, name = path.rpartition(".")
            owner = pkgutil.resolve_name(f"{module}:{class_name}")
            original = getattr(owner, name)
            replacement = substitute(original)
            for holder in [owner] if class_name else _modules_with(name, original):
                stack.enter_context(mock.patch.object(holder, name, replacement))
        yield


def _modules_with(name, value):
    """`from module import name` copies the name, so each of the product's modules that has it must be patched."""
    modules = [module for path, module in list(sys.modules.items()) if path.startswith("sliceq")]
    return [module for module in modules if vars(module).get(name) is value]
