"""The coordinator's round trips for one sum: ask, check each reply, and note why a site is left out."""

import hmac
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from fedids.privacy.intents import largest_group
from fedids.privacy.keys import Roster
from fedids.privacy.masks import Channels
from fedids.privacy.messages import Abstention, Answer, Continuation, Open, Refused, Reply, unpack
from fedids.privacy.policy import Compute, Refusal
from fedids.privacy.signatures import TAGGED, Proof, digest, is_signed, statement, tag, to_sign

Call = Callable[[Mapping[str, bytes]], dict[str, bytes]]
"""Sends one message to each site. Sites that fail or are late are absent from the result."""
Requests = Mapping[str, Open | Continuation]
Fits = Callable[[str, Answer], bool]


@dataclass
class Exchange:
    """The coordinator's messages in one sum. `proofs` holds the proof of each site's latest signed answer."""

    call: Call
    roster: Roster
    channels: Channels
    sum_id: bytes
    minimum: int
    compute: Compute
    left_out: dict[str, str] = field(default_factory=dict)
    proofs: dict[str, Proof] = field(default_factory=dict)
    _tag_keys: dict[str, bytes] = field(default_factory=dict, repr=False)

    def connect(self, site: str, channel_key: bytes) -> bool:
        """Agree on the key of a site's tags, if its own is usable."""
        try:
            self._tag_keys[site] = self.channels.connect(site, channel_key)
        except ValueError:
            return False
        return True

    def enlist(self, requests: Requests, fits: Fits) -> dict[str, Answer]:
        """Ask, and keep the largest group that meets the run's minimum and each of its members' own."""
        answers = self.ask(requests, fits)
        for site in sorted(answers.keys() - largest_group({site: answers[site].minimum for site in answers})):
            del answers[site]
            self.left_out[site] = f"refused: {Refusal.TOO_FEW}"
        return answers if len(answers) >= self.minimum else {}

    def ask(self, requests: Requests, fits: Fits) -> dict[str, Answer]:
        """The authentic answers that fit. A request that many sites share is packed once."""
        distinct = {id(request): request for request in requests.values()}
        packed = {key: request.pack() for key, request in distinct.items()}
        digests = {key: digest(message) for key, message in packed.items()}
        replies = self.call({site: packed[id(request)] for site, request in requests.items()})
        answers = {}
        for site, request in requests.items():
            # A reply is let go once it is read, or a large fleet's vectors would all be in memory twice.
            answer = self._read(site, replies.pop(site, None), request.stage, digests[id(request)])
            if isinstance(answer, str):
                self.left_out[site] = answer
            elif not fits(site, answer):
                self.left_out[site] = "malformed"
            else:
                answers[site] = answer
        return answers

    def _read(self, site: str, packed: bytes | None, stage: str, asked: bytes) -> Answer | str:
        if packed is None:
            return "silent"
        try:
            reply = unpack(Reply, packed).root
        except ValueError:
            return "malformed"
        if isinstance(reply, Abstention):
            return reply.code.value
        if isinstance(reply, Refused):
            return f"refused: {reply.code}"
        stated = statement(self.sum_id, stage, reply.data, reply.boxes)
        if stage in TAGGED:
            expected = tag(self._tag_keys[site], to_sign(stated, asked, reply.minimum))
            authentic = hmac.compare_digest(reply.signature, expected)
        else:
            self.proofs[site] = asked, reply.minimum, reply.signature
            authentic = self.compute(is_signed, self.roster.signing[site], stated, self.proofs[site])
        return reply if authentic else "bad_signature"
