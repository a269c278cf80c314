"""What each site is owed: its item's reward, times the share of the rounds that it delivered."""

from collections import Counter
from typing import Any

from fedids.contracts.enrolment import Choices
from fedids.contracts.menu import ContractSettings, Items


def ledger_of(
    menu: Items, terms: ContractSettings, chosen: Choices, delivered: Counter[str], rounds: int, counted: int | None
) -> dict[str, Any]:
    """`counted` is how many rows the sites reported in all, if the coordinator can know."""
    sites: dict[str, dict[str, Any]] = {}
    for name, item in sorted(chosen.items()):
        data, reward = (0.0, 0.0) if item is None else menu[item]
        sites[name] = {
            "item": item,
            "data": data,
            "rows": 0 if item is None else terms.rows(data),
            "reward": reward,
            "rounds_delivered": delivered[name],
            "reward_owed": reward * delivered[name] / rounds,
        }
    return {
        "format": 1,
        "rounds": rounds,
        "sites": sites,
        "rows_contracted": sum(site["rows"] for site in sites.values()),
        "rows_counted": counted,
        "reward_owed": sum(site["reward_owed"] for site in sites.values()),
    }


def summarise_ledger(ledger: dict[str, Any]) -> dict[str, Any]:
    totals = {key: ledger[key] for key in ("rows_contracted", "rows_counted", "reward_owed")}
    accepted = sum(site["item"] is not None for site in ledger["sites"].values())
    return {"offered": len(ledger["sites"]), "accepted": accepted, **totals}
