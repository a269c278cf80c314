"""Flows with verdicts given by hand, so that incidents can be tested without a model."""

import polars as pl
from wire import flow_table

from fedids.detection.detectors import MODEL_DETECTORS, detectors_view, in_order
from fedids.features.sets import FLOW_FEATURES
from fedids.features.windows import Windows
from fedids.incidents.tracker import Tracker
from fedids.traffic.flows import due_ms

SCANNER, VICTIM = "192.0.2.66", "192.0.2.80"
REFUSED = {"protocol": "tcp", "duration_s": 0, "src_flags": "S", "dst_flags": "R"}
UNANSWERED = {**REFUSED, "dst_flags": "", "dst_packets": 0, "dst_ip_bytes": 0}
SERVED = {"protocol": "tcp", "duration_s": 0, "src_flags": "SF", "dst_flags": "SF"}
PASSED = {"verdict": "benign", "class": "benign", "score": 0.3, "reasons": None, "main_reason": None}
_FLAGGED = {"verdict": "attack", "class": "unknown", "score": 3.0, "confidence": 0.0, "reasons": "odd", "allowed": None}
_FLAGGED |= {"main_reason": "active_s"}


def scored(*rows, windows=None):
    """A row for each dict, flagged unless it says otherwise, in event order."""
    types = {"reasons": pl.String, "allowed": pl.String, "main_reason": pl.String}
    verdicts = pl.DataFrame([{key: (_FLAGGED | row)[key] for key in _FLAGGED} for row in rows], schema_overrides=types)
    verdicts = verdicts.with_columns(is_novel=pl.col("class") == "unknown")
    return FLOW_FEATURES.add(
        flow_table(*rows).hstack(verdicts).sort(due_ms(), maintain_order=True), windows or Windows()
    )


def scan(ports=200, start=0, every_s=0.01, **changes):
    usual = {**REFUSED, "src_ip": SCANNER, "dst_ip": VICTIM}
    return [{**usual, "start": start + port * every_s, "dst_port": port + 1, **changes} for port in range(ports)]


def flood(flows=1000, sources=1000, every_s=0.005, **changes):
    usual = {**UNANSWERED, "dst_ip": VICTIM, "dst_port": 80}
    spoofed = (f"10.0.{number % sources >> 8}.{number % sources & 255}" for number in range(flows))
    return [{**usual, "start": number * every_s, "src_ip": ip, **changes} for number, ip in enumerate(spoofed)]


def repeated(flows, every_s, start=0, **changes):
    return [{**SERVED, "start": start + number * every_s, **changes} for number in range(flows)]


def view(flows):
    return detectors_view(flows.with_row_index("row"))


def found(flows):
    return in_order([find(view(flows)) for find in MODEL_DETECTORS], flows)


def track(tracker, flows, budget=0.01):
    findings = found(flows)
    is_allowed = flows["allowed"].is_not_null().gather(findings["row"].cast(pl.UInt32))
    return tracker.add(findings.with_columns(is_allowed=is_allowed), view(flows), budget, "ab" * 32)


def reports(*rows, budget=0.01):
    tracker = Tracker()
    return track(tracker, scored(*rows), budget) + tracker.flush()


def incidents(*rows, budget=0.01):
    return [incident for incident in reports(*rows, budget=budget) if incident.status == "closed"]
