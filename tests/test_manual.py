"""The manual's commands and examples run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import fedids

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def blocks(page, language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE))


def run(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(command, cwd=folder, env={**os.environ, "PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_tutorial_and_the_python_examples(tmp_path):
    printed = run(["bash", "-ec", blocks("docs/tutorial.md", "sh")], tmp_path)
    assert printed.count("] Scan by 192.0.2.203") == 3  # in the demo, with labels, and without
    assert "192.0.2.201" in run([sys.executable, "-c", blocks("docs/python.md", "python")], tmp_path)
    assert fedids.Detector.load(tmp_path / "site.onnx").model.rule.calibrated


def test_the_readmes_commands(real_data, tmp_path):
    commands = re.findall(r"^\$ (fedids .*)", blocks("README.md", "console"), re.MULTILINE)
    assert "attacks caught" in run(["bash", "-ec", "\n".join(commands)], tmp_path)


def test_every_setting_is_documented_with_its_default():
    rows = re.findall(r"^\| (`.*?) \|(.*?)\|", (ROOT / "docs/recipes.md").read_text(), re.MULTILINE)
    documented = {
        key.strip(" `"): value.strip(" `")
        for keys, values in rows
        for key, value in zip(keys.split(", "), re.split(r", (?![^\[]*\])", values), strict=False)
    }
    for key, value in fedids.Recipe().settings().items():
        if key not in ("format", "base") and not key.startswith("contracts."):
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
