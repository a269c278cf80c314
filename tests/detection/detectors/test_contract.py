"""What every detector promises."""

import polars as pl
import pytest
from scoring import PASSED, flood, repeated, scan, scored, view

from fedids.detection.detectors import MODEL_DETECTORS
from fedids.detection.findings import Finding

ATTACKS = scored(*scan(50), *flood(50), *repeated(50, 1), *repeated(50, 1, src_ip="192.0.2.9", **PASSED))

pytestmark = pytest.mark.parametrize("find", MODEL_DETECTORS, ids=lambda find: find.__module__.rpartition(".")[2])


def test_findings_are_whole_in_order_and_about_their_own_flow(find):
    findings = find(view(ATTACKS))
    assert findings.height
    assert (tuple(findings.columns), findings["row"].is_sorted()) == (Finding._fields, True)
    for finding in map(Finding._make, findings.iter_rows()):
        assert None not in finding
        assert {finding.subject, finding.peer} == set(ATTACKS["src_ip", "dst_ip"].row(int(finding.row)))
        assert finding.strength >= 0


def test_ordinary_traffic_and_no_traffic_give_nothing(find):
    for flows in (scored(*repeated(50, 1, **PASSED)), ATTACKS.clear()):
        assert find(view(flows)).is_empty()


def test_where_batches_are_cut_does_not_matter(find):
    parts = pl.concat(find(view(part)) for part in ATTACKS.iter_slices(7))
    assert parts.drop("row").equals(find(view(ATTACKS)).drop("row"))
