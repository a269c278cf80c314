"""Running variants and their baselines over several seeds, on all cores, keeping each result as it comes."""

import itertools
import logging
import signal
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl
import polars.selectors as cs
from loky import BrokenProcessPool, ProcessPoolExecutor, cpu_count
from pydantic import ValidationError

from fedids.data.sources import Sources
from fedids.detection.metrics import Metrics
from fedids.errors import FedidsError
from fedids.experiments.comparison import Comparison, Result
from fedids.experiments.conclusions import FILES, write_comparison
from fedids.experiments.jobs import BASELINES, FEDERATED, Job, Scored, kept_logs, reference_jobs, rows_hash
from fedids.files import File, sole_writer, write_atomically
from fedids.options import SHORTHANDS, RunOptions, documents_options
from fedids.progress import Progress
from fedids.report.audit.leakage import telling
from fedids.report.audit.overlap import held_out_rows, training_rows, unseen_test
from fedids.simulation.fleet import safe_import_path
from fedids.simulation.partition import Partition
from fedids.simulation.run import Simulation
from fedids.training.recipe import Recipe, resolve_recipe

log = logging.getLogger(__name__)

_STORE, _SUFFIX = "runs", ".result.json"


@documents_options
def compare(
    data: Any,
    out: File,
    *,
    recipes: File | Sequence[File] | Mapping[str, File | Recipe] = "default",
    sweep: Mapping[str, Sequence[Any]] | None = None,
    seeds: int | Sequence[int] = 3,
    baselines: Sequence[str] = BASELINES,
    progress: Progress | None = None,
    **options: Any,
) -> Comparison:
    """Run every variant and its `baselines` with every seed, and write the tables and the report to the folder `out`.

    The variants are `recipes` (names, files, or a dict from your own names to recipes), changed by `settings` and then
    by each combination of the values in `sweep`. `seeds` is a list, or how many to take from the first recipe's seed
    on. A result already in `out` is used again if its rows and settings are the same.
    """
    given = RunOptions(**options)
    variants = _variants(recipes, given.changes, sweep or {})
    first = next(iter(variants.values())).seed
    seeds = list(range(first, first + seeds) if isinstance(seeds, int) else dict.fromkeys(seeds))
    if not seeds:
        raise FedidsError("A comparison needs at least one seed.")
    if unknown := set(baselines) - set(BASELINES):
        raise FedidsError(f"There is no baseline {min(unknown)}. Choose from {', '.join(BASELINES)}.")
    folder = Path(out)
    _check_folder(folder, given.overwrite)

    with sole_writer(folder, "run the same command again"):
        planner = _Planner(Sources.of(data, given), given, folder / _STORE, baselines, progress)
        _run_all(planner.jobs(variants, seeds), given.workers or cpu_count())

        results = [result(Scored.model_validate_json(path.read_bytes())) for result, path in planner.planned]
        warnings = [text for result in results if result.training == FEDERATED for text in result.scored.warnings]
        for warning in dict.fromkeys(warnings):
            log.warning("%s", warning)
        comparison = Comparison(folder, variants, seeds, results, list(planner.notes), planner.hashes, planner.telling)
        write_comparison(comparison)
    return comparison


def _variants(recipes: Any, settings: Mapping[str, Any], sweep: Mapping[str, Sequence[Any]]) -> dict[str, Recipe]:
    if not isinstance(recipes, Mapping):
        recipes = {str(recipe): recipe for recipe in ([recipes] if isinstance(recipes, str | PathLike) else recipes)}
    if "seed" in sweep:
        raise FedidsError("Seeds are not swept. Give their number with --seeds, and the first with --seed.")
    variants = {}
    for name, recipe in recipes.items():
        common = resolve_recipe(recipe, settings)
        for values in itertools.product(*sweep.values()):
            changes = dict(zip(sweep, values, strict=True))
            title = " ".join([name, *(f"{key}={value}" for key, value in changes.items())])
            variants[title] = common.with_settings({SHORTHANDS.get(key, key): changes[key] for key in changes})
    if not variants:
        raise FedidsError("There is nothing to compare. Give a recipe, and a value for each swept setting.")
    return variants


def _check_folder(folder: Path, overwrite: bool) -> None:
    """Refuse a folder whose files the comparison would replace unasked."""
    if folder.is_file():
        raise FedidsError(f"{folder} is a file, and a comparison needs a folder. Choose another --out.")
    taken = [name for name in FILES if (folder / name).exists()]
    if taken and not overwrite and not any((folder / _STORE).glob(f"*{_SUFFIX}")):
        raise FedidsError(f"{folder} already holds {taken[0]}. Choose another --out, or replace it with --overwrite.")


def _check_no_pipes(sources: Sources, progress: Progress | None) -> None:
    inputs, test = sources.locate(progress)
    for source in (*inputs.values(), test, sources.coordinator_data):
        if isinstance(source, str | PathLike) and (str(source) == "-" or Path(source).is_fifo()):
            raise FedidsError(f"A comparison reads {source} again for each seed, so it needs a file, not a pipe.")


@dataclass
class _Planner:
    """Deals out the rows one split at a time, so that only the splits being worked on are in memory."""

    sources: Sources
    options: RunOptions
    store: Path
    baselines: Sequence[str]
    progress: Progress | None
    planned: list[tuple[Callable[[Scored], Result], Path]] = field(default_factory=list)
    notes: dict[str, None] = field(default_factory=dict)
    hashes: dict[str, str] = field(default_factory=dict)
    telling: Metrics = field(default_factory=dict)
    _logged: set[str] = field(default_factory=set)

    def jobs(self, variants: Mapping[str, Recipe], seeds: Sequence[int]) -> Iterator[tuple[Job, Path]]:
        """Each job that has no result yet, with the file to leave it in."""
        started: set[Path] = set()
        pairs = list(itertools.product(seeds, variants))
        for done, (seed, name) in enumerate(pairs):
            federated = self._federated(variants[name].with_settings({"seed": seed}))
            if not done:
                self._begin(federated.partition)
            truth = _truth_hash(federated.partition)
            baselines, notes = reference_jobs(federated, self.baselines)
            self.notes |= dict.fromkeys(notes)
            for position, job in enumerate([federated, *baselines]):
                if self.progress:
                    share = 100 * done + 100 * position // (1 + len(baselines))
                    self.progress(f"{name}, {job.site or job.training}, seed {seed}", share, 100 * len(pairs))
                path = self.store / (job.key() + _SUFFIX)
                self.planned.append((partial(Result, name, job.training, job.site, seed, truth), path))
                if path not in started and not _is_stored(path):
                    started.add(path)
                    yield job, path

    def _begin(self, partition: Partition) -> None:
        """Earlier results are discarded only now, when the data has proved readable."""
        if self.options.overwrite:
            for path in list(self.store.glob(f"*{_SUFFIX}")):
                path.unlink()
        test = held_out_rows(partition)
        self.hashes, self.telling = partition.hashes, telling(training_rows(partition), test, partition.schema)

    def _federated(self, recipe: Recipe) -> Job:
        with kept_logs() as records:
            _check_no_pipes(self.sources, self.progress)
            simulation = Simulation.load(self.sources, recipe, self.options, self.progress)
        for record in records:
            if record.getMessage() not in self._logged:
                self._logged.add(record.getMessage())
                log.log(record.levelno, "%s", record.getMessage())
        if not simulation.partition.test.height:
            raise FedidsError("There are no test rows to compare on. Give --test, or set data.test above 0.")
        return Job(**vars(simulation), training=FEDERATED, unseen=unseen_test(simulation.partition))


def _truth_hash(partition: Partition) -> str:
    """Equal for variants whose scores can be compared, even if they chose other columns."""
    labels = cs.by_name(partition.schema.label or [], require_all=False)
    return rows_hash([partition.test.collect().select(labels, pl.row_index(""))])


@safe_import_path()
def _run_all(jobs: Iterable[tuple[Job, Path]], workers: int) -> None:
    if workers == 1:
        for job, path in jobs:
            _run(job, path)
        return
    pool = ProcessPoolExecutor(workers, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN))
    running: set[Future[None]] = set()
    try:
        for job, path in jobs:
            running = _wait(running, at_most=workers - 1) | {pool.submit(_run, job, path)}
        _wait(running, at_most=0)
    except BrokenProcessPool as error:
        raise FedidsError("A worker process died, perhaps for lack of memory. Go on with fewer --workers.") from error
    finally:
        pool.shutdown(kill_workers=True)


def _wait(running: set[Future[None]], at_most: int) -> set[Future[None]]:
    while len(running) > at_most:
        finished, running = wait(running, return_when=FIRST_COMPLETED)
        for future in finished:
            future.result()
    return running


def _run(job: Job, path: Path) -> None:
    write_atomically(path, job.score().model_dump_json().encode())


def _is_stored(path: Path) -> bool:
    """A result that is damaged, or of another format, is worked out again."""
    try:
        Scored.model_validate_json(path.read_bytes())
    except (FileNotFoundError, ValidationError):
        return False
    return True
