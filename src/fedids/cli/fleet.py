"""`fedids fleet`"""

import math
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

app = Typer(no_args_is_help=True, help="Train across real machines.", rich_markup_mode=None)

OwnKit = Annotated[Path, Argument(metavar="KIT", help="This party's kit.")]
AdminKit = Annotated[Path, Argument(metavar="KIT", help="The admin's kit.")]

for command in (kits.init, kits.add, kits.remove, kits.renew):
    app.command()(command)


@app.command()
def server(
    kit: OwnKit,
    listen: Annotated[
        str | None, Option(metavar="ADDRESS", help="Where to listen.  [default: all, or loopback if HOST is]")
    ] = None,
) -> None:
    """Run the server, which coordinates runs and keeps their checkpoints."""
    with needs_extra("fleet"):
        from fedids.deploy.server import Server

    _keep_running(kit, "server", lambda loaded: Server(loaded, listen).serve())


@app.command()
def site(
    kit: OwnKit,
    data: Annotated[Path, Option(metavar="PATH", help="The one file or folder that this site learns from.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Where to keep models.  [default: the kit]")] = None,
    exclude: options.Exclude = None,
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
) -> None:
    """Run a site: take part in the fleet's runs, and keep the model that each ends with."""
    with needs_extra("fleet"):
        from fedids.deploy.agent import Agent, Settings, policy_of
        from fedids.deploy.columns import pinned_schemas
        from fedids.deploy.limits import Limits

    if not math.isfinite(willingness or 0):
        raise FedidsError(f"The willingness is {willingness}. Give a number from 0 up.")
    policy, limits = policy_of(allow or [], min_sites, require), Limits.of(options.parse_pairs(limit))
    schemas = () if schema is None else pinned_schemas(schema)
    settings = Settings(
        data, out or kit, policy, limits, exclude, willingness, calibrate, flagged, device, schemas, epsilon
    )
    _keep_running(kit, "site", lambda loaded: Agent(loaded, settings).serve())


@app.command()
@options.takes_run_options("schema", "sites", "split", "coordinator_rows", "willingness", "device", "workers")
def train(
    kit: AdminKit,
    out: options.Out,
    recipe: options.RecipeName = None,
    resume: options.Resume = False,
    schema: Annotated[
        str | None, Option(metavar="FILE|SET", help="An agreed schema.json, or a known set.  [default: flows]")
    ] = None,
    min_sites: Annotated[int, Option(min=1, metavar="N", help="The fewest sites that may make up a total.")] = 3,
    **run_options: Any,
) -> None:
    """Train one detector across the fleet, and bring back the run's folder."""
    with needs_extra("fleet"):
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
    with needs_extra("fleet"):
        from fedids.deploy.admin import Admin
        from fedids.deploy.kit import ADMIN, Kit
        from fedids.deploy.orders import Request

    kit = Kit.load(path, ADMIN)
    with Admin(kit) as admin:
        return kit, admin.ask(Request(verb=verb))


def _keep_running(path: Path, role: str, serve: Callable[["Kit"], None]) -> NoReturn:
    from fedids.deploy.service import run_until_replaced

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    run_until_replaced(path, role, serve)
    stderr.print(printable(f"{path} has been replaced. Starting again."))
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def _log_step(what: str, done: int, total: int) -> None:
    stderr.print(printable(f"Step {done} of {total} ({what}) is done."))
