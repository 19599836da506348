"""The dashboards, alert rules and runbook stay in step. tests/conformance tries them on Prometheus."""

import re
import subprocess
import sys

import yaml

from tests.support.monitoring import ALERT_TESTS, GRAFANA, ROOT, alert_rules, dashboards


def test_the_committed_dashboards_are_what_the_generator_makes(tmp_path):
    subprocess.run([sys.executable, GRAFANA / "generate.py", tmp_path], check=True)
    made, committed = (
        {p.name: p.read_text() for p in folder.iterdir()} for folder in (tmp_path, GRAFANA / "dashboards")
    )
    assert made == committed, "run deploy/grafana/generate.py"


def test_panels_fill_their_rows_and_do_not_overlap():
    for dashboard in dashboards():
        boxes = [panel["gridPos"] for panel in dashboard["panels"]]
        cells = [(b["y"] + y, b["x"] + x) for b in boxes for y in range(b["h"]) for x in range(b["w"])]
        assert sorted(cells) == [(y, x) for y in range(max(cells)[0] + 1) for x in range(24)]


def test_each_alert_has_a_case_in_which_it_fires_and_one_in_which_it_does_not():
    cases = [case for test in yaml.safe_load(ALERT_TESTS.read_text())["tests"] for case in test["alert_rule_test"]]
    tested = {(case["alertname"], bool(case["exp_alerts"])) for case in cases}
    assert tested == {(rule["alert"], fires) for rule in alert_rules() for fires in (True, False)}


def test_each_alert_points_to_a_runbook_entry_that_has_commands():
    entries = dict(
        re.findall(r"^## (Sliceq\w+)\n(.*?)(?=^## |\Z)", (ROOT / "docs/runbook.md").read_text(), re.M | re.S)
    )
    assert entries.keys() == {rule["alert"] for rule in alert_rules()}
    for rule in alert_rules():
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{rule['alert'].lower()}"
        assert "```sh" in entries[rule["alert"]]
