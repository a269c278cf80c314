import html

import polars as pl
import pytest
from samples import quick_train, traffic_table
from training.test_site_files import flows

from fedids.cli.summary import print_run
from fedids.report.budget import over_budget


def over(*tallies):
    sites = {str(number): {"flagged": flagged, "checked": rows} for number, (flagged, rows) in enumerate(tallies)}
    fleet = {"flagged": tallies[0][0], "rows": tallies[0][1]}
    return over_budget({"budget": {"false_alarms": 0.01}, "benign": [], "unlabelled": fleet, "sites": sites})


@pytest.mark.parametrize(
    ("flagged", "rows", "is_over"),
    [(0, 0, False), (1, 20, False), (3, 20, True), (15, 1000, False), (30, 1000, True), (1100, 100_000, True)],
)
def test_a_share_is_over_the_budget_only_beyond_chance(flagged, rows, is_over):
    assert over((flagged, rows)) == {"fleet": is_over, "sites": ["0"] * is_over}


def test_among_many_sites_one_is_expected_to_be_unlucky():
    assert over((19, 1000))["sites"] == ["0"]
    assert over((19, 1000), (40, 1000), *[(10, 1000)] * 50)["sites"] == ["1"]


def test_the_page_and_the_summary_name_the_site_whose_traffic_changed(tmp_path, capsys):
    changed = pl.concat(
        [flows(502, count=270), flows(23, start=5400, count=30).with_columns(src_ip_bytes=10**7)],
        how="vertical_relaxed",
    )
    run = quick_train({"steady": flows(502), "changed": changed}, tmp_path)
    assert run.metrics["over_budget"] == {"fleet": True, "sites": ["changed"]}
    assert run.metrics["sites"]["changed"] == {
        "rows": 240,
        "part": "test",
        "scores": None,
        "labelled": False,
        "checked": 60,
        "flagged": 30,
    }
    assert run.metrics["site_files"]["changed"].items() >= {"devices": 2, "conversations": 2}.items()
    print_run(run)
    for text in (capsys.readouterr().out, html.unescape((tmp_path / "report.html").read_text(encoding="utf-8"))):
        assert "The fleet is over the false-alarm budget of 1.00%: it flags 25.00% of 120" in text
        assert "1 of 2 sites is over the false-alarm budget of 1.00%: changed (50.00%)" in text


@pytest.mark.parametrize("options", [{}, {"coordinator_rows": 200}])
def test_attacks_that_are_caught_are_no_false_alarms(tmp_path, options):
    run = quick_train({"a": traffic_table(), "b": traffic_table(seed=1)}, tmp_path / "own", **options)
    split = quick_train(traffic_table(1200), tmp_path / "split", **options)
    assert run.metrics["over_budget"]["sites"] == split.metrics["over_budget"]["sites"] == []
