import re
from pathlib import Path

import click

from sliceq import ErrorReason
from sliceq_cli.jobs.request_flags import FLAGS_BY_FIELD, after_options, array_option, ask_options


def test_each_flag_that_describes_a_request_can_be_named_in_a_refusal():
    command = click.command()(ask_options(after_options(array_option(lambda: None))))
    with_values = {option.opts[0] for option in command.params if not option.is_flag}
    named = {flag for flags in FLAGS_BY_FIELD.values() for flag in flags.split()}
    assert with_values - named == {"--relax-after"}  # it becomes a part of the constraint of --same-rack


def test_the_docs_list_every_reason():
    page = (Path(__file__).parents[3] / "docs/producers.md").read_text()
    section = page.partition("### Reasons for errors")[2].partition("\n#")[0]
    listed = {word for cell in re.findall(r"^\| ([A-Z_, ]+) \|", section, re.MULTILINE) for word in cell.split(", ")}
    assert listed == set(ErrorReason)
