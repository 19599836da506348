import pytest

from sliceq.model.accelerators import GENERATIONS, parse_type, workers_on_host


@pytest.mark.parametrize(
    ("type_", "shape", "chips_per_host", "workers"),
    [
        ("v2-8", (2, 2), 4, 1),
        ("v3-64", (4, 8), 4, 8),
        ("v4-8", (2, 2, 1), 4, 1),
        ("v4-128", (4, 4, 4), 4, 16),
        ("v4-1536", (8, 8, 12), 4, 192),
        ("v4-4096", (8, 16, 16), 4, 512),
        ("v5p-384", (4, 4, 12), 4, 48),
        ("v5litepod-1", (1, 1), 8, 1),
        ("v5litepod-8", (2, 4), 8, 1),
        ("v6e-16", (4, 4), 8, 4),
        ("v6e-256", (16, 16), 8, 64),
    ],
)
def test_a_tpu_type_has_googles_shape_and_workers(type_, shape, chips_per_host, workers):
    family, chips = parse_type(type_)
    assert GENERATIONS[family].shapes_of(chips)[0] == shape
    assert GENERATIONS[family].has_shape(shape)
    on_host = min(chips, chips_per_host)
    assert chips // on_host * workers_on_host(family, chips, on_host) == workers


def test_one_size_may_have_several_shapes_or_none():
    assert GENERATIONS["v4"].shapes_of(256) == [(4, 8, 8), (4, 4, 16)]
    assert GENERATIONS["v4"].shapes_of(12) == GENERATIONS["v6e"].shapes_of(512) == []
    assert not any(GENERATIONS["v4"].has_shape(shape) for shape in [(4, 4), (2, 2, 8), (3, 3, 3)])


def test_a_host_of_any_other_family_is_one_worker():
    assert workers_on_host("h100", 32, 8) == 1
