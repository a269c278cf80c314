"""`fedids calibrate`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from fedids.cli import options
from fedids.cli.terminal import say


def calibrate(
    model: options.ModelArgument,
    inputs: Annotated[list[Path], Argument(metavar="INPUT...", help="This site's recent traffic: files or folders.")],
    out: Annotated[Path, Option(metavar="MODEL", help="The model file to write, or a folder to write it in.")],
    exclude: options.Exclude = None,
    flagged: Annotated[
        Literal["normal", "attack"] | None,
        Option(help="Your word on what the current model flags: learn it as normal, or leave it out however much."),
    ] = None,
    false_alarms: Annotated[
        float | None, Option(metavar="RATE", help="A new false-alarm budget.  [default: the model's]")
    ] = None,
    site: Annotated[
        str | None,
        Option(metavar="NAME|FILE", help="The site whose incidents to leave out.  [default: those beside the model]"),
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Fit a model's idea of normal to this site's own traffic. Nothing is sent anywhere."""
    from fedids.detection.detector import Detector
    from fedids.detection.model import free_path

    detector, file = Detector.load(model), free_path(out, overwrite=overwrite)
    calibrated = detector.calibrate(
        *inputs, exclude=exclude, flagged=flagged, false_alarms=false_alarms, site=site, scratch=file.parent
    )
    calibrated.save(file, overwrite=overwrite)
    say(f"The calibrated model is in {file}.")
