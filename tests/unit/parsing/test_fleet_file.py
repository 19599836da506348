import msgspec
import pytest

from sliceq import SliceqError
from sliceq.parsing.files import read_fleet_file
from sliceq_cli.fleet.changes import fleet_changes

TEMPLATE = """\
locations:
  lab:
    pools:
      gpu:
        chipsPerHost: 8
        racks:
          r1: {hosts: "gpu[01-04]"}
"""


@pytest.fixture
def read(tmp_path):
    def read_(text):
        (tmp_path / "fleet.yaml").write_text(text)
        return read_fleet_file(tmp_path / "fleet.yaml")

    return read_


@pytest.mark.parametrize(
    ("hosts", "expected"),
    [
        ("[010, no, on, 1e3, 1.10, 2027-01-05]", ["010", "no", "on", "1e3", "1.10", "2027-01-05"]),
        ("010", ["010"]),
        ('"n[01-100]"', [*(f"n0{n}" for n in range(1, 10)), *(f"n{n}" for n in range(10, 101))]),
        ('"n[008-10],m1[9-10],k[1-2][3-4]"', ["n008", "n009", "n010", "m19", "m110", "k13", "k14", "k23", "k24"]),
        ('"n[10,2]"', ["n2", "n10"]),
        ('"gpu[08-10, 12],login1"', ["gpu08", "gpu09", "gpu10", "gpu12", "login1"]),
        ('["r[1-2]n[1-2]", z]', ["r1n1", "r1n2", "r2n1", "r2n2", "z"]),
    ],
)
def test_host_names_stay_text_and_ranges_expand(read, hosts, expected):
    assert read(TEMPLATE.replace('"gpu[01-04]"', hosts))["lab"].pools["gpu"].hosts == expected


def test_a_file_saved_on_windows_or_typed_in_another_case_means_the_same(read):
    typed = "\ufeff" + TEMPLATE.replace("chipsPerHost", "Chips_Per_Host").replace("\n", "\r\n")
    assert read(typed) == read(TEMPLATE)


def test_anchors_and_merges_work(read):
    text = TEMPLATE.replace("r1: {", "r1: &rack {block: ib, ") + "          r2: {<<: *rack, hosts: x}\n"
    rack = read(text)["lab"].pools["gpu"].racks["r2"]
    assert (rack.hosts, rack.block) == (("x",), "ib")


def test_the_fleet_as_the_api_shows_it_is_a_fleet_file(read):
    fleets = read(
        TEMPLATE + "    reservations:\n      a: {project: p, hosts: gpu01, until: 2027-01-05T10:00:00+01:00}\n"
    )
    assert read(msgspec.json.encode({"locations": fleets}).decode()) == fleets


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (TEMPLATE.replace("PerHost", "PerHots"), "locations.lab.pools.gpu.chipsPerHots: unknown key; did you mean"),
        (TEMPLATE.replace("8", "eight"), "locations.lab.pools.gpu.chipsPerHost: must be a whole number"),
        (
            TEMPLATE + "          r2: {hosts: gpu04}\n",
            "r2.hosts: host gpu04 is listed twice, here and in locations.lab.pools.gpu.racks.r1",
        ),
        (TEMPLATE.replace("01-04", "01-04,03"), "r1.hosts: a host is listed twice"),
        (TEMPLATE + "          r1: {hosts: x}\n", "line 8, column 11: r1 is given twice"),
        (TEMPLATE.replace("01-04", "04-01"), "r1.hosts: 'gpu[04-01]' has a bad range"),
        (TEMPLATE.replace("01-04", "1-999999999999"), "past the limit"),
        (TEMPLATE.replace("gpu[01-04]", "-oProxyCommand"), "is not a host"),
        (TEMPLATE.replace('"', ""), "line 7, column 26"),
        (
            TEMPLATE + "        driver: {kind: command, program: ../sh}\n",
            "driver.program: '../sh' must be a plain file",
        ),
        (TEMPLATE + "        driver: {kind: lease, startSeconds: 1}\n", "driver.startSeconds: does not apply"),
        (
            TEMPLATE + "    projects: {p: {quota: {gup: 1}}}\n",
            "projects.p.quota.gup: no such pool; did you mean 'gpu'?",
        ),
        (TEMPLATE + "    reservations: {a: {project: p, hosts: x}}\n", "reservations.a.hosts: host x is in no rack"),
        (TEMPLATE + "    reservations: {a: {project: p, hosts: gpu01}, b: {project: q, hosts: gpu01}}\n", "also in a"),
        (TEMPLATE.replace("  lab", "\tlab"), "indent with spaces"),
        (f"```yaml\n{TEMPLATE}```", "remove Markdown's"),
        (TEMPLATE.replace("chipsPerHost: ", "chipsPerHost:\u00a0"), "line 5 has a no-break space"),
        ("", "starts with `locations:`"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_wrong_file_gets_its_path_and_the_cause(read, text, words):
    with pytest.raises(SliceqError, match=r"fleet\.yaml: ") as error:
        read(text)
    assert words in str(error.value)


def test_changes_are_told_in_the_files_terms(read):
    applied = msgspec.json.decode(msgspec.json.encode(read(TEMPLATE)))
    wanted = read(TEMPLATE.replace("01-04", "02-06") + "        noticeSeconds: 5\n")
    assert fleet_changes(applied, read(TEMPLATE)) == []
    assert fleet_changes(applied, wanted) == [
        "lab.pools.gpu.noticeSeconds: 30 -> 5",
        "lab.pools.gpu.racks.r1.hosts: add gpu[05-06], remove gpu01",
    ]


def test_the_first_and_the_last_of_a_kind_are_told_in_full(read):
    def changes(old, new):
        return fleet_changes(msgspec.json.decode(msgspec.json.encode(read(old))), read(new))

    reserved = TEMPLATE + '    reservations: {launch: {project: p, hosts: "gpu[01-02]"}}\n'
    assert changes(TEMPLATE, reserved) == [
        "lab.reservations: add",
        "lab.reservations.launch: add",
        'lab.reservations.launch.project: unset -> "p"',
        "lab.reservations.launch.hosts: add gpu[01-02]",
    ]
    assert "lab.reservations.launch.hosts: remove gpu[01-02]" in changes(reserved, TEMPLATE)
    assert "lab.projects.p.quota.gpu: unset -> 8" in changes(
        TEMPLATE, TEMPLATE + "    projects: {p: {quota: {gpu: 8}}}"
    )
