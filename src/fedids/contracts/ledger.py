"""What each site is owed. It is derived from a checkpoint's records, so a resumed run cannot count a round twice."""

from collections import Counter
from typing import Any

from fedids.federation.checkpoint import Checkpoint
from fedids.models.neural.rounds import TrainStep
from fedids.privacy.layout import Abstain


def ledger_of(checkpoint: Checkpoint) -> dict[str, Any]:
    """A round is delivered if the site's update was in the total, or if it was there and had no labels to train on."""
    history = checkpoint.history
    recipe = history.plan.recipe
    delivered: Counter[str] = Counter()
    for record in history.records:
        if record.step == TrainStep.name:
            delivered.update(record.contributors)
            delivered.update(name for name, code in record.left_out.items() if code == Abstain.NOTHING_TO_ADD)
    sites: dict[str, dict[str, Any]] = {}
    for name, item in sorted(history.items.items()):
        data, reward = (0.0, 0.0) if item is None else history.plan.menu[item]
        sites[name] = {
            "item": item,
            "data": data,
            "rows": 0 if item is None else recipe.contracts.rows(data),
            "reward": reward,
            "rounds_delivered": delivered[name],
            "reward_owed": reward * delivered[name] / recipe.rounds,
        }
    return {
        "format": 1,
        "rounds": recipe.rounds,
        "sites": sites,
        "rows_contracted": sum(site["rows"] for site in sites.values()),
        "rows_counted": int(checkpoint.state["site_rows"].item()) if "site_rows" in checkpoint.state else None,
        "reward_owed": sum(site["reward_owed"] for site in sites.values()),
    }


def summarise_ledger(checkpoint: Checkpoint) -> dict[str, Any]:
    ledger, items = ledger_of(checkpoint), checkpoint.history.items
    totals = {key: ledger[key] for key in ("rows_contracted", "rows_counted", "reward_owed")}
    return {"offered": len(items), "accepted": sum(item is not None for item in items.values()), **totals}
