"""Reading settings, and writing files that a crash cannot leave half written."""

import os
import secrets
import tomllib
from pathlib import Path
from typing import Any

from fedids.errors import FedidsError

File = str | os.PathLike[str]


def write_atomically(path: Path, content: bytes, *, secret: bool = False) -> None:
    """Replace `path` in one step. A secret is readable by its owner alone from its first byte."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if secret else 0o666)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file; a syntax error names its line."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise FedidsError(f"{path} is not valid TOML in UTF-8: {error}.") from error
