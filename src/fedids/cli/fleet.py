"""`fedids fleet`"""

import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NoReturn

from typer import Argument, Option, Typer

from fedids.api import Run
from fedids.cli import kits, options
from fedids.cli.summary import print_run
from fedids.cli.terminal import print_table, progress_bar, say, stderr, stdout
from fedids.errors import FedidsError, needs_extra
from fedids.files import sole_writer
from fedids.options import RunOptions
from fedids.text import printable

if TYPE_CHECKING:
    from fedids.deploy.kit import Kit
    from fedids.deploy.orders import Reply
    from fedids.deploy.settings import KitOptions

app = Typer(no_args_is_help=True, help="Train across real machines.", rich_markup_mode=None)

OwnKit = Annotated[Path, Argument(metavar="KIT", help="This party's kit.")]
AdminKit = Annotated[Path, Argument(metavar="KIT", help="The admin's kit.")]
Flare = Annotated[
    Path | None, Option(metavar="WORKSPACE", help="Save these settings for FLARE's jobs there, and start nothing.")
]
AgreedSchema = Annotated[
    str | None, Option(metavar="FILE|SET", help="An agreed schema.json, or a known set.  [default: flows]")
]
MinSites = Annotated[int, Option(min=1, metavar="N", help="The fewest sites that may make up a total.")]
takes_fleet_options = options.takes_run_options(
    "label_from_names", "schema", "sites", "split", "coordinator_rows", "willingness", "device", "workers"
)

for command in (kits.init, kits.add, kits.remove, kits.renew):
    app.command()(command)


@app.command()
def server(
    kit: OwnKit,
    listen: Annotated[
        str | None, Option(metavar="ADDRESS", help="Where to listen.  [default: all, or loopback if HOST is]")
    ] = None,
    flare: Flare = None,
) -> None:
    """Run the server, which coordinates runs and keeps their checkpoints."""
    with needs_extra("flare"):
        from fedids.deploy.server import Server
        from fedids.deploy.settings import KitOptions

    if flare and listen:
        raise FedidsError("FLARE's own settings say where its server listens. Leave --listen out.")
    if flare:
        _set_up(flare, KitOptions(kit=kit))
    else:
        _keep_running(kit, "server", lambda loaded: Server(loaded, listen).serve())


@app.command()
def site(
    kit: OwnKit,
    data: Annotated[Path, Option(metavar="PATH", help="The one file or folder that this site learns from.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Where to keep models.  [default: the kit]")] = None,
    exclude: options.Exclude = None,
    label_from_names: options.LabelFromNames = False,
    allow: Annotated[
        list[str] | None, Option(metavar="paillier|none", help="Accept this privacy mode as well as masked.")
    ] = None,
    require: Annotated[
        Literal["paillier"] | None, Option(help="Accept this privacy mode alone, and not masked.")
    ] = None,
    min_sites: Annotated[
        int | None,
        Option(
            min=1,
            metavar="N",
            help="The fewest sites that may make up a total.  [default: most of the fleet, 3 with something to add]",
        ),
    ] = None,
    schema: Annotated[
        str | None, Option(metavar="FILE|SET", help="Accept only runs on this schema.json, known set or `flows`.")
    ] = None,
    epsilon: Annotated[
        float | None,
        Option(metavar="E", help="Accept only runs under differential privacy, up to this ε for all of them together."),
    ] = None,
    limit: Annotated[list[str] | None, Option(metavar="KEY=N", help="Change a limit on what a recipe may ask.")] = None,
    willingness: Annotated[float | None, Option(min=0, metavar="VALUE", help="For choosing a contract.")] = None,
    calibrate: Annotated[
        Path | None, Option(metavar="PATH", help="Calibrate each new model on this traffic before it is used.")
    ] = None,
    flagged: Annotated[Literal["normal", "attack"] | None, Option(help="As for `fedids calibrate`.")] = None,
    device: options.Device = "cpu",
    flare: Flare = None,
) -> None:
    """Run a site: take part in the fleet's runs, and keep the model that each ends with."""
    with needs_extra("flare"):
        from fedids.deploy.client import serve_site
        from fedids.deploy.settings import SiteOptions

    given = SiteOptions(
        kit=kit,
        data=data,
        out=out,
        exclude=exclude,
        label_from_names=label_from_names,
        allow=tuple(allow or ()),
        require=require,
        min_sites=min_sites,
        schema=schema,
        epsilon=epsilon,
        limit=options.parse_pairs(limit),
        willingness=willingness,
        calibrate=calibrate,
        flagged=flagged,
        device=device,
    )
    if flare:
        _set_up(flare, given)
    else:
        settings = given.settings()
        _keep_running(kit, "site", lambda loaded: serve_site(loaded, settings))


@app.command()
@takes_fleet_options
def train(
    kit: AdminKit,
    out: options.Out,
    recipe: options.RecipeName = None,
    resume: options.Resume = False,
    schema: AgreedSchema = None,
    min_sites: MinSites = 3,
    **run_options: Any,
) -> None:
    """Train one detector across the fleet, and bring back the run's folder."""
    with needs_extra("flare"):
        from fedids.deploy import training
        from fedids.deploy.kit import ADMIN, Kit
        from fedids.training.folder import RunFolder

    given = RunOptions(schema=schema, **options.for_api(run_options))
    with sole_writer(out), progress_bar() as bar:
        progress = bar if stderr.is_terminal else _log_step
        metrics = training.train(
            Kit.load(kit, ADMIN), RunFolder(out), recipe, given, min_sites, progress, resume=resume
        )
    print_run(Run(out, metrics))


@app.command()
@takes_fleet_options
def job(
    kit: AdminKit,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write the job to.")],
    recipe: options.RecipeName = None,
    resume: Annotated[bool, Option("--resume", help="Keep the run of the job that is there.")] = False,
    schema: AgreedSchema = None,
    min_sites: MinSites = 3,
    **run_options: Any,
) -> None:
    """Write a run as a job for an existing NVIDIA FLARE deployment."""
    with needs_extra("flare"):
        from fedids.deploy.job.export import write_job
        from fedids.deploy.kit import ADMIN, Kit

    given = RunOptions(schema=schema, **options.for_api(run_options))
    with sole_writer(out):
        order = write_job(Kit.load(kit, ADMIN), out, recipe, given, min_sites, resume=resume)
    say(f"The job for run {order.plan.run:.8} is in {out}. Submit it to FLARE, and again to resume it.")


@app.command()
def status(kit: AdminKit, as_json: options.AsJson = False) -> None:
    """Show the sites and the runs."""
    loaded, reply = _ask(kit, "status")
    if as_json:
        print(reply.model_dump_json(indent=2, include={"format", "sites", "runs"}))
        return
    models = {name: run.run[:8] for run in reply.runs for name in run.delivered}
    sites = [(name, state, models.get(name, "none")) for name, state in reply.sites.items()]
    print_table(("site", "state", "last model"), sites)
    stdout.print()
    runs = [
        (run.run[:8], f"{run.started:%Y-%m-%d %H:%M}", run.recipe, run.privacy, f"{run.step}/{run.steps}", run.state)
        for run in reply.runs
    ]
    if runs:
        print_table(("run", "started (UTC)", "recipe", "privacy", "steps", "state"), runs)
    say(f"\n{reply.runs[-1].note}".strip() if runs else "There are no runs yet.")
    say(f"The certificates expire on {loaded.expires:%Y-%m-%d}.")


@app.command()
def stop(kit: AdminKit) -> None:
    """Stop the run that is under way. `train --resume` goes on with it."""
    _ask(kit, "stop")
    say("No run is under way now.")


@app.command()
def install(
    folder: Annotated[Path, Argument(metavar="DIR", help="A site's kit, the folder of its --out, or a run's.")],
) -> None:
    """Put the model that was held back in use after all. `rollback` undoes it."""
    from fedids.deploy.installed import install_held

    say(f"The model in {folder} is now {install_held(folder).sha256[:12]}, the one that was held back.")


@app.command()
def rollback(
    folder: Annotated[Path, Argument(metavar="DIR", help="A site's kit, or the folder of its --out.")],
) -> None:
    """Put a site's previous model back in use. Doing it again undoes it."""
    from fedids.deploy.installed import roll_back

    say(f"The model in {folder} is now {roll_back(folder).sha256[:12]}, the previous one.")


def _ask(path: Path, verb: Any) -> tuple["Kit", "Reply"]:
    with needs_extra("flare"):
        from fedids.deploy.admin import Admin
        from fedids.deploy.kit import ADMIN, Kit
        from fedids.deploy.orders import Request

    kit = Kit.load(path, ADMIN)
    with Admin(kit) as admin:
        return kit, admin.ask(Request(verb=verb))


def _set_up(workspace: Path, given: "KitOptions") -> None:
    from fedids.deploy.job.workspace import RESOURCES_FILE, SETTINGS_FILE, set_up

    name = set_up(workspace, given).config.name
    say(f"The settings of {name} are in {workspace / SETTINGS_FILE}.")
    say(f"{workspace / RESOURCES_FILE} allows the classes of fedids' jobs.")


def _keep_running(path: Path, role: str, serve: Callable[["Kit"], None]) -> NoReturn:
    from fedids.deploy.service import run_until_replaced

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    run_until_replaced(path, role, serve)
    stderr.print(printable(f"{path} has been replaced. Starting again."))
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def _log_step(what: str, done: int, total: int) -> None:
    stderr.print(printable(f"Step {done} of {total} ({what}) is done."))
