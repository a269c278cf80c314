"""Finding a known set's files on this machine, and downloading those that are not here."""

import hashlib
import http.client
import logging
import os
import tempfile
import urllib.request
from pathlib import Path

import platformdirs

from fedids.data.known import KnownFile, KnownSet
from fedids.errors import FedidsError
from fedids.progress import Progress
from fedids.streams import open_source

log = logging.getLogger(__name__)

_TIMEOUT_S = 20
_MAX_DOWNLOAD_BYTES = 1 << 29


def locate(known: KnownSet, progress: Progress | None = None) -> tuple[Path, Path | None]:
    """The training file and the test file, if the set has one: from $FEDIDS_DATA, else the cache, else downloaded."""

    def get(file: KnownFile) -> Path:
        if path := _find(known, file):
            return path
        if path := _find_sample(known):
            log.warning("%s is a sample, not the whole of %s (%s rows).", path, known.name, f"{file.rows:,}")
            return path
        return _download(known, file, progress)

    return get(known.training), get(known.test) if known.test else None


def whereabouts(known: KnownSet) -> str:
    """Where a set is on this machine, or how to get it."""
    paths = [_find(known, file) for file in known.files]
    if all(paths):
        return ", ".join(map(str, paths))
    how = f"get the whole set from {known.by_hand}" if known.by_hand else f"run `fedids data fetch {known.name}`"
    sample = _find_sample(known)
    return f"only a sample, {sample}; {how}" if sample else f"not here; {how}"


def _find(known: KnownSet, file: KnownFile) -> Path | None:
    """A local copy under the published name, with any extension: it may be packed, or have none."""
    stem = _stem(file.name)
    return next((path for path in _local_files(known) if _stem(path.name) == stem), None)


def _find_sample(known: KnownSet) -> Path | None:
    """A part of a set that cannot be downloaded, known by "sample" in its name."""
    samples = (path for path in _local_files(known) if "sample" in _stem(path.name))
    return next(samples, None) if known.by_hand else None


def _cache_folder(known: KnownSet) -> Path:
    return platformdirs.user_cache_path("fedids") / known.name


def _local_files(known: KnownSet) -> list[Path]:
    own = [Path(os.environ["FEDIDS_DATA"]) / known.name] if os.environ.get("FEDIDS_DATA") else []
    paths = [path for folder in [*own, _cache_folder(known)] for path in sorted(folder.glob("*"))]
    # The NSL-KDD archive holds an ARFF twin of each file.
    return [path for path in paths if path.is_file() and ".arff" not in path.suffixes]


def _stem(name: str) -> str:
    return name.partition(".")[0].casefold().replace("-", "_")


def _download(known: KnownSet, file: KnownFile, progress: Progress | None) -> Path:
    folder = _cache_folder(known)
    by_hand = f"put {file.name!r} in {folder} or in $FEDIDS_DATA/{known.name}/"
    if file.url is None:
        raise FedidsError(
            f"{known.name} cannot be downloaded without an account. Get it from {known.by_hand}, and {by_hand}."
        )
    log.info("Downloading %s from %s. Credit: %s.", file.name, file.url, known.credit)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        draft = Path(scratch) / file.name
        try:
            _save(file.url, draft, progress)
        except (OSError, http.client.HTTPException) as error:
            reason = getattr(error, "reason", error)
            raise FedidsError(f"Cannot download {file.url} ({reason}). Fetch it elsewhere and {by_hand}.") from error
        if _unpacked_hash(draft) != file.sha256:
            raise FedidsError(
                f"The download from {file.url} does not have the hash of {file.name}, and was discarded. "
                f"Try again, or get it elsewhere and {by_hand}."
            )
        return draft.replace(folder / (file.name + (".zip" if file.url.endswith(".zip") else "")))


def _save(url: str, path: Path, progress: Progress | None) -> None:
    with urllib.request.urlopen(url, timeout=_TIMEOUT_S) as response, path.open("wb") as file:
        total = response.length or 0
        # An endless reply is cut off, and then fails the hash check.
        while file.tell() < _MAX_DOWNLOAD_BYTES and (part := response.read(1 << 16)):
            file.write(part)
            if progress:
                progress(f"downloading {path.name}", file.tell(), max(total, file.tell()))


def _unpacked_hash(path: Path) -> str | None:
    try:
        with open_source(path) as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except FedidsError:
        return None
