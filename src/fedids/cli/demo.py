"""`fedids demo`"""

import shlex
import shutil
import sys
from itertools import count
from pathlib import Path
from typing import Annotated

from typer import Option

from fedids import api
from fedids.cli.detect import print_incidents
from fedids.cli.terminal import progress_bar, say, stdout
from fedids.errors import needs_extra

_SEED = 0


def demo(
    out: Annotated[
        Path, Option(metavar="RUN", help="The folder to write to. If it is taken, RUN-2 is used, and so on.")
    ] = Path("fedids-demo"),
) -> None:
    """Learn a made-up plant and a made-up fleet, and find the attacks in their next day, offline."""
    with needs_extra("mlp"):  # before anything is written
        import fedids.simulation.run  # noqa: F401

    run = free_folder(out)
    say("All of this traffic is SYNTHETIC: it shows how fedids works, and nothing about how well.")
    plant, depot = run / "plant", run / "depot.db"
    suggestions = _plant(run, plant) | _fleet(run, depot)
    stdout.print("\nTry next:")
    for purpose, command in suggestions.items():
        say(f"  {command}  # {purpose}")
    stdout.print("\nReview these incidents in a browser:")
    say(f"  {_program()} console {_quoted(plant)} {_quoted(depot)}")


def _plant(run: Path, learned: Path) -> dict[str, str]:
    """Show a plant's attacks, and give commands to try, by their purpose."""
    from fedids.data.synthetic_plant import write_plant

    plant = write_plant(run / "synthetic")
    stdout.print("\nA PLANT, WITHOUT LABELS", style="bold")
    say(f"1. Made up a capture of an HMI and a historian that poll PLCs over Modbus/TCP, {plant.normal}.")
    known = api.train({"plant": plant.normal}, learned, seed=_SEED, workers=1).metrics["site_files"]["plant"]
    say(f"2. Learned its {known['devices']} devices, {known['conversations']} conversations and their commands.")
    say("3. Read the next day's capture, in which these attacks were planted:")
    for host, attack in plant.attacks.items():
        say(f"   {host}: {attack}")
    _detect(learned, plant.later)
    return {
        "the plant's devices, their roles and peers": f"fedids devices {_quoted(learned)}",
        "each industrial command in a capture": f"fedids commands {_quoted(plant.later)}",
    }


def _fleet(run: Path, depot: Path) -> dict[str, str]:
    """The same for a fleet's."""
    from fedids.data.synthetic import write_fleet

    fleet = write_fleet(run / "synthetic", _SEED)
    stdout.print("\nA FLEET, WITH LABELS", style="bold")
    say(f"1. Made up the Zeek logs of {len(fleet.sites)} sites in {run / 'synthetic'}. Each met one kind of attack.")
    sites = {path.name.partition(".")[0]: path for path in fleet.sites}
    with progress_bar() as progress:
        api.train(sites, run, seed=_SEED, workers=1, progress=progress)
    say(f"2. Trained one detector, {run / 'model.onnx'}. The sites shared masked sums, and no traffic.")
    api.learn(depot, fleet.quiet)
    say("3. Gave it to a fourth site, a depot, which learned its own devices. Its next day's log has these attacks:")
    for attack in fleet.attacks:
        say(f"   {attack.name:<13} {attack.host}{'' if attack.seen_in_training else ', a kind that no site had met'}")
    _detect(run, fleet.fresh, depot)
    detect = f"fedids detect {_quoted(run)} {_quoted(fleet.fresh)} --site {_quoted(depot)}"
    return {
        "the same incidents for a SIEM": f"{detect} --format eve",
        "a verdict for each flow": f"{detect} --format csv",
        "learn from your own captures or logs, with no labels": "fedids train plant-a/ plant-b/ --out run",
        "then watch your network": "fedids detect run --interface eth0",
    }


def _detect(run: Path, traffic: Path, site: Path | None = None) -> None:
    from fedids.sensor.sensor import Sensor

    stdout.print()
    sensor = Sensor(run, site=site)
    print_incidents(sensor, sensor.read([traffic]))


def _program() -> str:
    """As it must be typed: `make demo` runs it from a virtual environment that is not on the PATH."""
    return _quoted(Path(sys.argv[0])) if Path(sys.argv[0]).name == "fedids" and not shutil.which("fedids") else "fedids"


def _quoted(path: Path) -> str:
    return shlex.quote(str(path))


def free_folder(wanted: Path) -> Path:
    """The first of RUN, RUN-2, RUN-3 and so on that holds nothing."""
    named = wanted if wanted.name not in ("", "..") else wanted / "fedids-demo"
    folders = (named if number == 1 else named.with_name(f"{named.name}-{number}") for number in count(1))
    return next(folder for folder in folders if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())))
