"""What both a run's summary and its report must say: its problems, and its promise of differential privacy."""

from typing import Any

from fedids.report.budget import budget_problems

_HELD_BACK = (
    "The model that these scores describe was held back, as held.onnx, and held.json says why. The old one is still "
    "model.onnx."
)


def problems_of(metrics: dict[str, Any]) -> list[str]:
    return [*([_HELD_BACK] if metrics.get("held_back") else []), *budget_problems(metrics)]


def guarantee(metrics: dict[str, Any]) -> str | None:
    """A run on one machine, which alone has `data_sha256`, is scored and audited on the rows themselves."""
    if not (found := metrics.get("differential_privacy")):
        return None
    promise = f"Differential privacy for each row: ε = {found['epsilon']:g}, δ = {found['delta']:g}."
    if "data_sha256" not in metrics:
        return f"{promise} That covers every total and the model, so counts and scores from the sites have noise."
    model = "the model that is held back (not model.onnx)" if metrics.get("held_back") else "the model"
    return f"{promise} That covers {model}, given its schema, but not the scores, the report or any site file."
