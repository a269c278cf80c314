"""Writing a job: the run's order and the names of classes that the parties have installed, and no code."""

from pathlib import Path
from tempfile import TemporaryDirectory

from nvflare.app_opt.tracking.tb.tb_receiver import TBAnalyticsReceiver
from nvflare.job_config.api import FedJob

from fedids.deploy.job.controller import ORDER_FILE, TEST_FOLDER, RunController
from fedids.deploy.job.executor import SiteExecutor
from fedids.deploy.job.tasks import REQUEST, START
from fedids.deploy.kit import Kit
from fedids.deploy.orders import Order
from fedids.deploy.training import check_minimum, check_test, make_order
from fedids.errors import FedidsError
from fedids.options import RunOptions
from fedids.training.folder import RunFolder
from fedids.training.recipe import resolve_recipe

_ORDER = Path("app_server/config") / ORDER_FILE
_GRACE_S = 10
"""How long FLARE goes on expecting a client that it has found dead."""
_PAUSE_S = 0.001
"""FLARE's own pause of two seconds between tasks would make a step take ten. The executor sets the pace instead."""


def write_job(kit: Kit, out: Path, recipe: str | None, options: RunOptions, minimum: int, *, resume: bool) -> Order:
    """Write a job for a new run into the folder `out`, or with `resume` write the one there again for today's sites."""
    if resume and (out / _ORDER).exists():
        order = Order.load(out / _ORDER)
        RunFolder(out).check_recipe(order.plan.recipe, recipe, options)
        check_minimum(kit, minimum)
        order = order.model_copy(update={"minimum": minimum})
    else:
        _check_free(out, overwrite=options.overwrite)
        order = make_order(kit, resolve_recipe(recipe or "default", options.changes), options, minimum)
    check_test(options.test, order.plan, out)
    with TemporaryDirectory(prefix=".", dir=out) as drafts:
        draft = _export(kit, order, options.test, Path(drafts))
        for old in (*out.glob("app_*"), *out.glob("meta.json")):
            old.rename(Path(drafts, f"old-{old.name}"))
        for new in draft.iterdir():
            new.rename(out / new.name)
    return order


def _check_free(out: Path, *, overwrite: bool) -> None:
    if not (out / _ORDER).exists():
        if any(out.iterdir()):
            raise FedidsError(f"{out} is not empty, and holds no job. Choose another --out.")
    elif not overwrite:
        raise FedidsError(f"{out} already holds a job. Submit it again to go on with its run, or use --overwrite.")


def _export(kit: Kit, order: Order, test: Path | None, drafts: Path) -> Path:
    """Each site has its own app, so that FLARE's other clients get nothing and no site gets the server's files."""
    job = FedJob(f"fedids-{order.plan.run:.8}", min_clients=order.minimum)
    job.set_app_packages(["fedids"])
    job.to_server(RunController())
    job.to_server(TBAnalyticsReceiver(), id="tensorboard")
    job.to_server({"server": {"task_request_interval": _PAUSE_S}, "dead_client_grace_period": _GRACE_S})
    (drafts / ORDER_FILE).write_text(order.model_dump_json(), encoding="utf-8")
    job.add_file_to_server(str(drafts / ORDER_FILE), app_folder_type="config")
    if test:
        place = Path(TEST_FOLDER, test.resolve().name if test.is_dir() else "")
        job.add_file_to_server(str(test), str(place), "config")
    for name in kit.roster.sites:
        job.to(SiteExecutor(), name, tasks=[START, REQUEST])
    job.export_job(str(drafts))
    return drafts / str(job.name)
