"""Print docs/commands.md from the command line's own help. `make docs` runs this, and a test checks the page."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator

from typer.main import get_command

from fedids.cli.main import app

INTRODUCTION = """\
<!-- Written by `make docs`. Change the help texts in src/fedids/cli/, and not this page. -->
# Commands

`fedids COMMAND --help` also explains each argument. Results go to stdout and notes to stderr, and a mistake in the
input gives exit status 2."""


def commands(group, path: str = "") -> Iterator[tuple[str, object]]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{name} ")
        else:
            yield path + name, command


def options(command) -> Iterator[str]:
    """A line for each, as `--help` has it."""
    for option in (own for own in command.params if own.param_type_name == "option"):
        usage, help_text = option.get_help_record(command.context_class(command))
        default = re.search(r"\[default: ([^;\]]*)", help_text)
        text = help_text.partition("  [")[0] + (f" Default: {default[1]}." if default else "")
        yield f"- `{re.sub('[<>]', '', usage)}`: {text}"


def synopsis(command) -> str:
    """Its arguments and required options."""
    arguments = [own.metavar for own in command.params if own.param_type_name == "argument"]
    required = [
        f"{own.opts[0]} {own.metavar}" for own in command.params if own.param_type_name == "option" and own.required
    ]
    return " ".join(arguments + required)


def page() -> str:
    """An option that reads the same in several commands is explained once, after them all."""
    every = dict(commands(get_command(app)))
    users = defaultdict(list)
    for name, command in every.items():
        for line in options(command):
            users[line].append(name)

    parts = [INTRODUCTION]
    for name, command in every.items():
        shares = any(name in names and len(names) > 1 for names in users.values())
        summary = command.help + " It also takes [shared options](#shared-options)." * shares
        parts += [
            f"## fedids {name}",
            f"`{synopsis(command)}`: {summary}" if synopsis(command) else summary,
            "\n".join(line for line, names in users.items() if names == [name]),
        ]

    shared = defaultdict(list)
    for line, names in users.items():
        if len(names) > 1:
            shared[", ".join(f"`{name}`" for name in names)].append(line)
    parts.append("## Shared options")
    for names, lines in shared.items():
        parts += [f"For {names}:", "\n".join(lines)]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    sys.stdout.buffer.write(page().encode())
