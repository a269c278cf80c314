"""`fedids demo`"""

import shlex
from itertools import count
from pathlib import Path
from typing import Annotated

from typer import Option

from fedids import api
from fedids.cli.console import progress_bar, stdout
from fedids.cli.detect import print_incidents
from fedids.errors import needs_extra
from fedids.text import printable

_SEED = 0


def demo(
    out: Annotated[
        Path, Option(metavar="RUN", help="The folder to write to. If it is taken, RUN-2 is used, and so on.")
    ] = Path("fedids-demo"),
) -> None:
    """Train on a made-up fleet and find the attacks in its next day, offline."""
    with needs_extra("mlp"):  # before anything is written
        import fedids.simulation.run  # noqa: F401
    from fedids.data.synthetic import write_fleet
    from fedids.sensor.sensor import Sensor

    run = free_folder(out)
    fleet = write_fleet(run / "synthetic", _SEED)
    _say(f"1. Made up the Zeek logs of {len(fleet.sites)} sites in {run / 'synthetic'}. Each met one kind of attack.")
    _say("   This traffic is SYNTHETIC: it shows how fedids works, and nothing about how well.")
    sites = {path.name.partition(".")[0]: path for path in fleet.sites}
    with progress_bar() as progress:
        api.train(sites, run, seed=_SEED, workers=1, progress=progress)
    _say(f"2. Trained one detector, {run / 'model.onnx'}. The sites shared masked sums, and no traffic.")
    _say("3. Ran it on the next day's log, in which these attacks were planted:")
    for attack in fleet.attacks:
        _say(f"   {attack.name:<13} {attack.host}{'' if attack.seen_in_training else ', a kind that no site had met'}")
    stdout.print()
    sensor = Sensor(run)
    print_incidents(sensor, sensor.read([fleet.fresh]))

    model, log = shlex.quote(str(run)), shlex.quote(str(fleet.fresh))
    stdout.print("\nTry next:")
    for purpose, command in {
        "the same incidents for a SIEM": f"fedids detect {model} {log} --format eve",
        "a verdict for each flow": f"fedids detect {model} {log} --format csv",
        "learn from your own captures or logs, with no labels": "fedids train plant-a/ plant-b/ --out run",
        "then watch your network": "fedids detect run --interface eth0",
    }.items():
        _say(f"  {command}  # {purpose}")


def _say(line: str) -> None:
    stdout.print(printable(line))


def free_folder(wanted: Path) -> Path:
    """The first of RUN, RUN-2, RUN-3 and so on that holds nothing."""
    named = wanted if wanted.name not in ("", "..") else wanted / "fedids-demo"
    folders = (named if number == 1 else named.with_name(f"{named.name}-{number}") for number in count(1))
    return next(folder for folder in folders if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())))
