"""The coordinator's side of the one primitive: ask every site, get the total."""

import operator
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial, reduce

from fedids.errors import FedidsError
from fedids.privacy.codec import Codec, codec_for
from fedids.privacy.exchange import Call, Exchange, Requests
from fedids.privacy.keys import Roster
from fedids.privacy.layout import Arrays, Layout
from fedids.privacy.masks import COORDINATOR, Channels
from fedids.privacy.messages import Open
from fedids.privacy.paillier import PublicKey
from fedids.privacy.policy import Compute, Mode
from fedids.privacy.sealing import Sealed, encrypted_size
from fedids.privacy.unmasking import masked_sum


@dataclass(frozen=True)
class Outcome:
    """The result of one sum: a `total` or, under Paillier, a `sealed` one.

    A sum that failed has neither, and no contributors. `left_out` has a fixed code for each site that is not in it.
    """

    total: Arrays | None
    sealed: bytes | None
    contributors: tuple[str, ...]
    left_out: dict[str, str]


class Collector:
    """Collects the sums of one run. A new one may take over between any two."""

    def __init__(
        self, mode: Mode, roster: Roster, run: str, min_contributors: int, compute: Compute = operator.call
    ) -> None:
        if mode == "paillier" and roster.paillier is None:
            raise FedidsError("This fleet has no Paillier key. Issue keys with one, or use masked sums.")
        self._mode, self._roster, self._run, self._compute = mode, roster, run, compute
        self._minimum = max(1, min_contributors)
        self._channels = Channels(COORDINATOR)
        self._key = roster.paillier if mode == "paillier" else None

    def collect(self, call: Call, step: int, layout: Layout, tasks: Mapping[str, bytes]) -> Outcome:
        """Give each site its task and add up what they contribute. A step without a total may be collected again."""
        known = {site: task for site, task in tasks.items() if site in self._roster.signing}
        left_out = dict.fromkeys(sorted(tasks.keys() - known.keys()), "unknown_site")
        if len(known) < self._minimum:
            return Outcome(None, None, (), left_out)
        codec = codec_for(self._mode, layout.items(), len(known))
        opening = partial(
            Open,
            mode=self._mode,
            run=self._run,
            step=step,
            nonce=secrets.token_bytes(16),
            sites=len(known),
            layout=codec.fingerprint,
            key=self._key.fingerprint if self._key else self._channels.public,
        )
        by_task = {task: opening(task=task) for task in set(known.values())}
        openings = {site: by_task[task] for site, task in known.items()}
        exchange = Exchange(call, self._roster, self._channels, opening().sum_id, self._minimum, self._compute)

        total = sealed = None
        if self._key:
            sealed, contributors = _sealed_sum(exchange, openings, codec, self._key)
        elif self._mode == "masked":
            vector, contributors = masked_sum(exchange, openings, codec)
            total = codec.decode(vector, len(contributors)) if contributors else None
        else:
            total, contributors = _plain_sum(exchange, openings, codec, Codec(layout, len(known)))

        left_out |= exchange.left_out
        if total is None and sealed is None:
            # If there are contributors all the same, one sent what no values within bounds could give.
            return Outcome(None, None, (), dict.fromkeys(contributors, "impossible_total") | left_out)
        for site in contributors:
            left_out.pop(site, None)  # If it is listed, it vanished only after its vector arrived.
        return Outcome(total, sealed, tuple(sorted(contributors)), left_out)


def _plain_sum(exchange: Exchange, openings: Requests, sent: Codec, summed: Codec) -> tuple[Arrays | None, list[str]]:
    answers = exchange.enlist(openings, lambda _, answer: len(answer.data) == sent.size)
    vector = summed.sum((answer.data for answer in answers.values()), sent)
    return summed.decode(vector, len(answers)) if answers else None, list(answers)


def _sealed_sum(exchange: Exchange, openings: Requests, codec: Codec, key: PublicKey) -> tuple[bytes | None, list[str]]:
    size = encrypted_size(key, codec)
    answers = exchange.enlist(openings, lambda _, answer: len(answer.data) == size)
    if not answers:
        return None, []
    sealed = Sealed(
        key=key.fingerprint,
        layout=codec.fingerprint,
        sites=len(openings),
        contributors=len(answers),
        ciphertexts=reduce(key.add, (answer.data for answer in answers.values())),
    )
    return sealed.pack(), list(answers)
