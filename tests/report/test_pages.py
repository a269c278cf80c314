import html
import json
import re
import shutil
import subprocess

import chromium
import polars as pl
import pytest
from samples import QUICK, quick_train, traffic_table

import fedids
from fedids.report.run import report_totals
from fedids.training.checkpoint import Checkpoint
from fedids.training.export import attendance_of

HOSTILE = "</title></pre><img src=x onerror=\"alert('x')\">{{7*7}}"
NAME = HOSTILE + "\u202e" + "W" * 80
TYPES = {"willingness": [8, 10], "share": [1, 1]}
ALWAYS = {"privacy", "recipe"}
FROM_TOTALS = ALWAYS | {"audit", "loss", "accuracy", "confusion", "classes"}

MEASURE = """<script>
onload = () => document.body.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(frame => {
  const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  all("details").forEach(details => details.open = true);
  return {
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    text: page.body.innerText,
    foreign: all("img, script, link, a, [src], [onerror]").length,
    requests: frame.contentWindow.performance.getEntriesByType("resource").length,
    flat: all(".plot path, .embedding g").filter(shape => !shape.getBBox().width && !shape.getBBox().height).length,
    columns: new Set(all("section").map(section => section.offsetLeft)).size,
  };
}));
</script>"""


def hostile_table(seed=0):
    return traffic_table(seed=seed).with_columns(pl.col("label").replace("scan", NAME)).rename({"packets": NAME})


def page_of(folder):
    return (folder / "report.html").read_text(encoding="utf-8")


def sections(page):
    return set(re.findall(r'<section id="(\w+)"', page))


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """A folder with a page of each kind, in which classes, columns, sites and variants have hostile names."""
    root = tmp_path_factory.mktemp("pages")
    sites = {NAME: hostile_table(), "other": hostile_table(1)}
    metrics = quick_train(sites, root / "labelled", contracts=TYPES, settings={"contracts.rows_per_unit": 5}).metrics
    quick_train({name: table.drop("label") for name, table in sites.items()}, root / "unlabelled")
    checkpoint = Checkpoint.load(root / "labelled" / "checkpoint.safetensors")
    totals = {key: value for key, value in metrics.items() if key not in ("sites", "site_files")}
    report_totals(root / "deployed", checkpoint.history.plan, totals)
    report_totals(root / "blind", checkpoint.history.plan, attendance_of(checkpoint))
    options = {"settings": QUICK, "seeds": 2, "baselines": ["alone"], "workers": 1, "privacy": "none"}
    fedids.compare(sites, root / "comparison", recipes={NAME: "default"}, **options)
    return root


def test_each_page_has_what_its_run_can_know(pages):
    found = {folder.name: sections(page_of(folder)) for folder in pages.iterdir()}
    assert found == {
        "labelled": FROM_TOTALS | {"sites", "detection", "embedding", "contracts"},
        "unlabelled": ALWAYS | {"sites", "audit", "detection", "embedding"},
        "deployed": FROM_TOTALS | {"contracts"},
        "blind": ALWAYS | {"contracts"},
        "comparison": {"scores", "table", "sites", "audit", "recipe"},
    }


def test_a_run_without_labels_claims_no_network(pages):
    assert "network mlp" in page_of(pages / "labelled")
    assert "network mlp" in page_of(pages / "blind")
    assert "network mlp" not in page_of(pages / "unlabelled")


def test_the_page_opens_with_the_runs_own_figures(tmp_path):
    table = traffic_table(1500)
    table = table.with_columns(label=pl.when(pl.row_index() % 9 > 0).then("label").otherwise(pl.col("label").reverse()))
    table.write_csv(tmp_path / "rows.csv")
    metrics = quick_train(tmp_path / "rows.csv", tmp_path / "run", sites=2, false_alarms=0.2).metrics
    page, binary = page_of(tmp_path / "run"), metrics["binary"]
    header = page[page.index("<header>") : page.index("</header>")]
    assert 0 < binary["false_alarm_rate"] < binary["recall"] < 1
    assert f"Catches <em>{binary['recall']:.2%}</em> of attacks, at <em>{binary['false_alarm_rate']:.2%}</em>" in header
    assert f"{100_000 * binary['false_alarm_rate']:,.0f} false alarms" in header
    assert f"{100_000 * (1 - binary['recall']):,.0f} get through" in header
    assert metrics["data_sha256"]["rows.csv"] in page


@pytest.mark.parametrize(
    ("options", "headline"),
    [
        (
            {"settings": {"data.test": 0, "data.validation": 0, "rounds": 1, "novelty": False}},
            "Trained, but not tested",
        ),
        ({"test": traffic_table(seed=1).filter(label="benign")}, "No attack was tested"),
        ({"test": traffic_table(seed=1).filter(label="scan").head(1)}, "No benign traffic was tested"),
        ({"test": traffic_table(seed=1).drop("label")}, "of traffic that it did not train on"),
        (
            {"test": traffic_table(seed=1).with_columns(label="kind " + (pl.row_index() % 40).cast(pl.String))},
            "Catches",
        ),
    ],
)
def test_odd_test_rows_still_get_a_page(tmp_path, options, headline):
    quick_train(traffic_table(), tmp_path, **options)
    assert headline in page_of(tmp_path)
    assert not re.search(r"\b(nan|inf|None)\b", page_of(tmp_path))


@pytest.mark.skipif(not shutil.which("chromium"), reason="test_pages_in_a_browser needs chromium on PATH")
def test_pages_in_a_browser(pages, tmp_path):
    views = [(folder, width) for folder in pages.iterdir() for width in (340, 1200)]
    frames = [f'<iframe width="{width}" srcdoc="{html.escape(page_of(folder))}"></iframe>' for folder, width in views]
    (tmp_path / "all.html").write_text(f'<meta charset="utf-8">{MEASURE}{"".join(frames)}', encoding="utf-8")
    command = ["chromium", *chromium.FLAGS, f"--user-data-dir={tmp_path}/user"]
    dom = subprocess.run([*command, "--dump-dom", (tmp_path / "all.html").as_uri()], capture_output=True, timeout=120)
    measured = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom.stdout.decode(), re.DOTALL)[1]))
    for (folder, width), view in zip(views, measured, strict=True):
        assert HOSTILE + "\\u202eWWW" in view["text"], folder.name
        assert [view[key] for key in ("overflow", "foreign", "requests", "flat")] == [0] * 4, (folder.name, width)
        assert view["columns"] == (1 if width < 700 else 2)
