import pytest
from scoring import PASSED, found, scored

from fedids.errors import FedidsError
from fedids.incidents.allow import allowed_by, load_rules

_FLOWS = scored(
    {"start": 0, "src_ip": "10.0.0.5", "dst_ip": "10.0.1.1", "dst_port": 22},
    {"start": 1, "src_ip": "10.0.0.5", "dst_ip": "10.0.2.1", "dst_port": 8080, "class": "C&C"},
    {"start": 2, "src_ip": "2001:db8::1", "dst_ip": "2001:db8::2", "dst_port": 22, "protocol": "tcp"},
    {"start": 3, "src_ip": "10.0.2.1", "dst_ip": "10.0.0.5", "src_port": 9, "src_packets": 0},
    {"start": 4, "src_ip": "10.0.0.6", "dst_ip": "10.0.1.1", "protocol": "icmp", "dst_port": 22},
    {"start": 5, "src_ip": "10.0.0.5", "dst_ip": "10.0.1.1", "dst_port": 22, **PASSED},
)
FLOWS = found(_FLOWS).filter(kind="anomaly")


def load(tmp_path, text):
    (tmp_path / "allow.toml").write_text(text)
    return load_rules(tmp_path / "allow.toml", ["unknown", "C&C"])


@pytest.mark.parametrize(
    ("conditions", "rows"),
    [
        ('source = "10.0.0.5"', [0, 1, 3]),
        ('source = ["10.0.0.0/24", "2001:db8::/32"]\nport = 22', [0, 2]),
        ('destination = "10.0.2.0/24"\nport = [9, "8000-8100"]', [1, 3]),
        ('class = "c&c"', [1]),
        ('protocol = "ICMP"', [4]),
        ("source_port = 123", [3]),
        ('kind = "anomaly"\nport = 8080', [1]),
        ('kind = ["scan", "command"]', []),
        ('operation = "write"', []),
        ("port = 22\nexpires = 2999-01-01", [0, 2]),
        ("port = 22\nexpires = 2020-01-01T08:00:00+02:00", []),
        ('port = 22\nexpires = "2020-01-01"', []),
    ],
)
def test_a_rule_silences_the_flagged_flows_that_meet_all_its_conditions(tmp_path, conditions, rows):
    reasons = allowed_by(load(tmp_path, f'[[allow]]\nreason = "known"\n{conditions}'), FLOWS)
    assert reasons.to_list() == ["known" if row in rows else None for row in range(FLOWS.height)]


def test_an_empty_file_silences_nothing(tmp_path):
    assert allowed_by(load(tmp_path, "# none yet"), FLOWS).to_list() == [None] * FLOWS.height


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        ('source = "10.0.0.5"', "Rule 2 .*reason"),
        ('reason = "x"', "silences everything"),
        ('reason = "x"\nport = 22\nsource = []', "source"),
        ('reason = "x"\nport = 22\nsrc = "10.0.0.5"', "src"),
        ('reason = "x"\nsource = "10.0.0.300"', "10.0.0.300"),
        ('reason = "x"\nkind = "sacn"', "kind.*'scan'"),
        ('reason = "x"\noperation = "erase"', "operation.*'write'"),
        ('reason = "x"\nport = 70000', "70000 is neither"),
        ('reason = "x"\nport = "90-80"', "90-80 is neither"),
        ('reason = "x"\nclass = "sacn"', "sacn. Use unknown, C&C"),
        ('reason = "x"\nport = 22\nexpires = "01/02/2026"', "expires"),
        ('reason = "x"\nport = 22\nexpires = 30', "give a day"),
        ("[[rule]]", r"has rule where .*\[\[allow\]\]"),
        ("reason = x", "line 5"),
    ],
)
def test_a_bad_rule_is_named(tmp_path, rule, complaint):
    with pytest.raises(FedidsError, match=complaint):
        load(tmp_path, f'[[allow]]\nreason = "good"\nport = 1\n[[allow]]\n{rule}')
