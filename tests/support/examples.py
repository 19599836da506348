"""Which examples Hypothesis draws, and how many."""

from unittest import mock

from hypothesis import settings
from hypothesis.internal.conjecture import providers
from hypothesis.internal.constants_ast import Constants

USUAL_EXAMPLES = 100

ignoring_imported_constants = mock.patch.object(providers, "_get_local_constants", Constants)
"""Hypothesis mixes in the literals of every module of this project that has been imported, and has no setting against
it. A test would then draw other examples alone than in the whole suite, and a failure could not be repeated."""


def scaled(examples):
    """A test's own number of examples, raised as far as the profile raises the usual number."""
    return examples * settings().max_examples // USUAL_EXAMPLES
