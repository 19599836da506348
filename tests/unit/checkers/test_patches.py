"""The sabotage run and the chaos runs are too long for `make test`, so this checks that their patches still fit."""

import pkgutil

import pytest

from sliceq.core.index import line
from sliceq.core.policy import lineup
from tests.chaos.mutations import MUTATIONS
from tests.sabotage.breaks import BREAKS
from tests.support.patches import applied, returns, wrap

PATCHES = {name: [each.patch] for name, each in BREAKS.items()} | {n: each.patches for n, each in MUTATIONS.items()}


@pytest.mark.parametrize("name", PATCHES)
def test_each_patch_takes_the_place_of_its_target_and_gives_it_back(name):
    for patch in PATCHES[name]:
        original = pkgutil.resolve_name(patch.target)
        with applied(patch):
            assert pkgutil.resolve_name(patch.target) != original
        assert pkgutil.resolve_name(patch.target) == original


def test_a_patch_reaches_the_modules_that_have_imported_its_target():
    with applied(returns(f"{line.__name__}:rank_of", "patched")):
        assert lineup.rank_of(None) == "patched"


def test_a_patch_fails_if_its_target_is_gone_or_takes_other_arguments():
    with pytest.raises(AttributeError, match="no_such_name"), applied(returns(f"{line.__name__}:no_such_name", None)):
        pass
    with pytest.raises(TypeError), applied(wrap(f"{line.__name__}:rank_of", lambda _original: None)):
        pass
