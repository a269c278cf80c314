"""Measure sections of the manual and write their tables into its pages: python benchmarks/run.py [SECTION...]

A section is a script in this folder, or `script.part` for one of its parts. Its tables stand between `<!--SECTION-->`
and `<!--end-->`. A script's name stands for all its parts, and no name for every section. Run alone, a script only
prints its tables. A section that fails keeps its old tables and their date, and this command fails.
"""

import re
import subprocess
import sys
import time
from datetime import date
from pathlib import Path

HERE = Path(__file__).absolute().parent
DOCS = HERE.parent / "docs"


def marked(docs=DOCS):
    """The page of each section."""
    marker = re.compile(r"^<!--(?!end-->)([\w.]+)-->$", re.MULTILINE)
    return {section: page for page in sorted(docs.glob("*.md")) for section in marker.findall(page.read_text())}


def measure(section, scripts=HERE):
    """The section's tables, or nothing if it failed. What a peer prints beside them is left out."""
    script, *part = section.split(".")
    done = subprocess.run([sys.executable, scripts / f"{script}.py", *part], stdout=subprocess.PIPE, text=True)
    return "" if done.returncode else "\n".join(re.findall(r"(?:^\|.*\n)+", done.stdout, re.MULTILINE))


def write(page, section, tables):
    before, marker, rest = page.read_text().partition(f"<!--{section}-->\n")
    page.write_text(f"{before}{marker}{tables}\n`{section}`, {date.today()}\n{rest[rest.index('<!--end-->') :]}")


def main(names, docs=DOCS, scripts=HERE):
    pages, failed = marked(docs), []
    named = {name: [section for section in pages if name in (section, section.split(".")[0])] for name in names}
    if unknown := [name for name in names if not named[name]]:
        raise SystemExit(f"There is no section {', '.join(unknown)}. The sections are {', '.join(pages)}.")
    for section in [section for name in names for section in named[name]] or pages:
        started = time.monotonic()
        if tables := measure(section, scripts):
            write(pages[section], section, tables)
            print(f"{section}, in {time.monotonic() - started:.0f} s:\n\n{tables}", flush=True)
        else:
            failed.append(section)
    if failed:
        raise SystemExit(f"These sections failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main(sys.argv[1:])
