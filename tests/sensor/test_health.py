import logging
from collections import Counter

import pytest

from fedids.sensor.health import Health, Vitals


def run(caplog, *minutes):
    """The warnings of each minute."""
    caplog.set_level(logging.INFO)
    health, total, warnings = Health("eth0"), Counter(), []
    for minute in minutes:
        caplog.clear()
        total = total + Counter(minute)
        health.check(Vitals(total, budget=0.01, model_sha256="ab" * 32, model_age_s=3 * 86_400, stale_files=0))
        warnings.append(" ".join(record.message for record in caplog.records if record.levelno == logging.WARNING))
    return warnings


def test_commands_without_flows_are_no_silence(caplog):
    assert not any(run(caplog, *[{"records": 500, "unreadable": 1}] * 15))


def test_a_report_counts_its_own_minute(caplog):
    warnings = run(caplog, {"flows": 1000, "flagged": 10}, {"flows": 200, "flagged": 3, "drops": 7, "evictions": 9})
    for part in ("200 flows", "3 flagged (1.50%)", "7 kernel drops", "9 evictions", "abababababab is 3.0 days old"):
        assert part in caplog.records[0].message
    assert not warnings[0] and "dropped 7 packets" in warnings[1]


@pytest.mark.parametrize(("flows", "minutes"), [(500, 1), (2, 10), (0, 7)])
def test_silence_is_a_warning_once_and_sooner_on_a_busy_link(caplog, flows, minutes):
    warnings = run(caplog, *[{"flows": flows, "flagged": flows // 100}] * 3, *[{}] * 12, {"flows": 1})
    assert [minute - 2 for minute, text in enumerate(warnings) if "No traffic from eth0" in text] == [minutes]
    assert "is back" in caplog.text


@pytest.mark.parametrize(
    ("minute", "warning"),
    [
        ({"flows": 1000, "flagged": 200}, "20.00% of recent flows"),
        ({"flows": 1000, "flagged": 0}, "may be missing attacks"),
        ({"flows": 1000, "flagged": 25}, None),
        ({"flows": 1200, "flagged": 210, "silenced": 200}, None),
        ({"flows": 3, "flagged": 1}, None),
    ],
)
def test_only_a_telling_drift_from_the_budget_is_a_warning(caplog, minute, warning):
    warnings = [text for text in run(caplog, *[minute] * 10) if text]
    assert [warning in text for text in warnings] == ([True] if warning else [])
