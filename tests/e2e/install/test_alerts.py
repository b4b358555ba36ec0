"""The example alert rules: what makes each fire, and that lulld serves what they ask for."""

import json
import re
import subprocess

import pytest

from support.build import ROOT
from support.certificates import make_certificate
from support.config import STATUS, proxy_to
from support.status import http_get, metrics
from support.upstreams import echo

pytestmark = pytest.mark.plain

RULES = ROOT / "conf/examples/alerts.yaml"
CUT = 'lulld_channels_cut_total{service="web"}'
OPEN, OWN = 'lulld_channels_open{service="web"}', 'lulld_channels_open{service="ops"}'
LOST, STOPPED = "LulldLostWork", "LulldStoppedWithClients"

# Samples in promtool's notation, one a minute ("0x9" is ten zeroes), and what fires when.
CASES = {
    "nothing is lost": ({CUT: "0x40"}, {1: None, 30: None}),
    "a counter rises": ({CUT: "0x19 1x30"}, {19: None, 20: LOST, 33: LOST, 36: None}),
    "it is above 0 when it first appears": ({CUT: "_x20 3x30"}, {20: LOST, 33: LOST, 36: None}),
    "it rose while nobody scraped": ({CUT: "1x19 stale _x39 2x9"}, {50: None, 61: LOST}),
    "it did not rise while nobody scraped": ({CUT: "1x19 stale _x39 1x20"}, {61: None, 76: None}),
    "a new process starts from 0": ({CUT: "5x19 0x20"}, {21: None}),
    "and soon loses as much again": ({CUT: "5x19 0 5x20"}, {22: LOST}),
    "the process exits after the scrape": ({CUT: "0x19 1 stale"}, {21: LOST, 30: LOST, 40: None}),
    "a stop is last seen with clients": (
        {"lulld_stopping": "0 1 stale", OPEN: "9 2 stale", OWN: "1 1 stale"},
        {1: None, 3: STOPPED, 16: STOPPED, 18: None}),
    "and a new process follows at once": (
        {"lulld_stopping": "0 1 0 0", OPEN: "9 2 0 0", OWN: "1x3"}, {3: STOPPED}),
    "a stop is last seen with none": (
        {"lulld_stopping": "0 1 1 stale", OPEN: "9 2 0 stale", OWN: "1 1 1 stale"}, {4: None}),
    "lulld stops answering": ({"up": "1 0x9", "lulld_build_info": "1 stale"},
                              {2: None, 3: "LulldDown", 10: "LulldDown"}),
    "another program does": ({"up": "1 0x9"}, {9: None}),
    "an upstream stays down": ({'lulld_upstream_state{state="down"}': "0 1x9"},
                               {5: None, 6: "LulldUpstreamDown"}),
    "an upstream stays drained": ({'lulld_upstream_state{state="drained"}': "1x9"}, {9: None}),
    "a reload fails": ({"lulld_reloads_failed_total": "0x19 1x30"},
                       {19: None, 20: "LulldReloadFailed", 36: None}),
    "it failed before the first scrape": ({"lulld_reloads_failed_total": "1"},
                                          {0: "LulldReloadFailed"}),
    "a certificate nears its end": (
        {"lulld_tls_certificate_expiry_timestamp_seconds": f"{14 * 86400 + 90}x3"},
        {1: None, 2: "LulldCertificateExpiring"}),
    **{name: ({name: "0 1"}, {0: None, 1: LOST}) for name in [
        "lulld_channels_no_upstream_total", "lulld_replays_failed_total",
        "lulld_earlier_tasks_dropped_total", "lulld_earlier_failures_total",
        "lulld_channels_closed_on_guess_total", "lulld_channels_aborted_total",
        "lulld_messages_truncated_total", "lulld_requests_unanswered_total"]}}


def promtool(*words, **options):
    result = subprocess.run(["promtool", *words], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


def run_cases(folder, *tests):
    (folder / "cases").write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    promtool("test", "rules", folder / "cases")


def test_the_rules_are_well_formed():
    promtool("check", "rules", "--lint-fatal", RULES)


def test_each_alert_fires_when_it_should_and_only_then(tmp_path):
    def check(minute, alert):
        return {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                "eval_time": f"{minute}m",
                "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] * bool(alert)}

    run_cases(tmp_path, *(
        {"name": name, "interval": "1m",
         "input_series": [{"series": key, "values": values} for key, values in series.items()],
         "promql_expr_test": [check(*moment) for moment in firing.items()]}
        for name, (series, firing) in CASES.items()))
    tested = {alert for _, firing in CASES.values() for alert in firing.values() if alert}
    assert tested == set(re.findall(r"alert: (\w+)", RULES.read_text()))


def test_a_loss_in_the_last_scrape_is_reported_with_its_place_and_cause(tmp_path):
    """The process is gone again before the rules next run."""
    run_cases(tmp_path, {
        "interval": "15s",
        "input_series": [{"series": 'lulld_channels_cut_total{instance="a:9707",service="web"}',
                          "values": "0x4 1 stale"}],
        "alert_rule_test": [{"alertname": LOST, "eval_time": "2m", "exp_alerts": [{
            "exp_labels": {"instance": "a:9707", "service": "web", "cause": "cut",
                           "severity": "critical"},
            "exp_annotations": {
                "summary": "lulld on a:9707 lost work in the last 15 minutes: cut, in service web",
                "description": "See `journalctl -u lulld`."}}]}]})


def test_lulld_serves_every_metric_and_label_that_the_rules_name(lulld, upstream, tmp_path):
    daemon = lulld(STATUS, proxy_to(upstream(echo), tls=make_certificate(tmp_path).setting))
    page, rules = http_get(daemon.port, "/metrics")[1], RULES.read_text()
    promtool("check", "metrics", input=page)

    selectors = re.findall(r"\b(lulld_\w+)(?:{(.*?)})?", rules)
    assert len(selectors) > 10
    for name, label in selectors:
        assert re.search(rf"^{name}\b.*{label}", page, re.M), (name, label)
    for label in set(re.findall(r"\$labels\.(\w+)", rules)) - {"instance", "cause"}:
        assert re.search(rf"[{{,]{label}=", page), label


def test_a_scrape_counts_itself_as_one_open_channel(lulld):
    """LulldStoppedWithClients leaves that one out."""
    assert metrics(lulld(STATUS))['lulld_channels_open{service="status"}'] == 1
