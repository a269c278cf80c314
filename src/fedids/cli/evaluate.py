"""`fedids evaluate`"""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedids.cli import options
from fedids.cli.summary import print_scores


def evaluate(
    model: options.ModelArgument,
    data: Annotated[Path, Argument(metavar="DATA", help="A labelled file or folder.")],
    label: Annotated[str | None, Option(metavar="COLUMN", help="The label column, if not the one trained on.")] = None,
    benign: options.Benign = None,
    label_from_names: options.LabelFromNames = False,
    as_json: options.AsJson = False,
) -> None:
    """Score a model on labelled rows."""
    from fedids.detection.detector import Detector

    metrics = Detector.load(model).evaluate(data, label, benign or (), label_from_names=label_from_names)
    if as_json:
        print(json.dumps(metrics, indent=2))
    else:
        print_scores(metrics)
