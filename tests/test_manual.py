"""The manual's commands and examples run as they are written."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest
from typer.main import get_command

import fedids
from fedids.cli.main import app
from fedids.detection.findings import Finding, Kind
from fedids.incidents.allow import load_rules
from fedids.incidents.gravity import SEVERITIES, gravity, technique
from fedids.traffic.exclude import Exclusions
from fedids.traffic.records import Operation

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def blocks(page, language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE))


def run(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(command, cwd=folder, env={**os.environ, "PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """The folder in which the tutorial was run, and what it printed."""
    folder = tmp_path_factory.mktemp("tutorial")
    return folder, run(["bash", "-ec", blocks("docs/tutorial.md", "sh")], folder)


def test_the_tutorial_and_the_python_examples(tutorial):
    folder, printed = tutorial
    assert printed.count("] Scan by 192.0.2.203") == 3  # in the demo, with labels, and without
    assert printed.count(blocks("README.md", "text")) == 2  # in the demo, and by hand
    assert "192.0.2.201" in run([sys.executable, "-c", blocks("docs/python.md", "python")], folder)
    assert fedids.Detector.load(folder / "site.onnx").model.rule.calibrated


def test_the_guide_for_a_plant(tutorial, tmp_path):
    inputs = {
        "plant-a/normal.pcap": "plant-normal.pcap",
        "plant-b/conn.log": "assembly.conn.log",
        "plant-c/conn.log": "warehouse.conn.log",
        "last-week/normal.pcap": "plant-normal.pcap",
        "today.pcap": "plant-later.pcap",
    }
    for name, source in inputs.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(tutorial[0] / f"fedids-demo/synthetic/synthetic-{source}", tmp_path / name)
    commands = re.findall(r"^fedids (?!console).*", blocks("docs/plant.md", "sh"), re.MULTILINE)
    assert "marked as arp-poisoning" in run(["bash", "-ec", "\n".join(commands)], tmp_path)
    assert fedids.Detector.load(tmp_path / "site.onnx").model.rule.calibrated


def test_the_exclusions_and_allow_rules_load(tmp_path):
    exclusions, first, rules = blocks("docs/plant.md", "toml").partition("[[allow]]")
    (tmp_path / "exclude.toml").write_text(exclusions)
    (tmp_path / "allow.toml").write_text(first + rules)
    assert len(Exclusions.load(tmp_path / "exclude.toml").periods) == 1
    assert len(load_rules(tmp_path / "allow.toml", [])) == 2


def test_the_page_of_commands_is_up_to_date():
    written = run([sys.executable, "scripts/commands_page.py"], ROOT)
    assert (ROOT / "docs/commands.md").read_text() == written, "Run `make docs`."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_and_options_exist(page):
    for line in re.findall(r"^(?:\$ |ExecStart=\S*)?fedids (.*)", blocks(page, "(?:sh|console|ini)"), re.MULTILINE):
        command, words = get_command(app), shlex.split(line.rstrip("\\"), comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {name for option in command.params for name in option.opts}
        assert {word for word in words if word.startswith("--")} <= known, line


def test_every_detector_is_documented_with_its_severity_and_technique():
    table = (ROOT / "docs/detectors.md").read_text()
    for kind in get_args(Kind):
        for operation in get_args(Operation) if kind == "command" else [""]:
            finding = Finding(None, 0, kind, "", "", 0, 0, "", "", operation=operation)
            row = re.search(rf"^\| \[?`{operation or kind}`.*", table, re.MULTILINE)[0]
            assert f"| {SEVERITIES[gravity(finding)[0]]} |" in row
            assert (technique(finding) or "")[:5] in row


def test_every_setting_is_documented_with_its_default():
    rows = re.findall(r"^\| `(.*?)` \|(.*?)\|", (ROOT / "docs/recipes.md").read_text(), re.MULTILINE)
    documented = {key: value.strip(" `") for key, value in rows}
    trees = {key: value for key, value in fedids.Recipe.load("trees").settings().items() if key.startswith("trees.")}
    for key, value in (fedids.Recipe().settings() | trees).items():
        if key not in ("format", "base", "trees") and not key.startswith("contracts."):
            written = "" if value is None else str(list(value) if isinstance(value, tuple) else value).lower()
            assert documented[key] == written.removesuffix(".0"), key


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]
