"""A site's side of the one primitive: check the request against the policy, and answer with a protected vector."""

import logging
import operator
from collections.abc import Callable
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fedids.errors import FedidsError
from fedids.privacy import sealing
from fedids.privacy.codec import Codec, Vector, codec_for
from fedids.privacy.journal import Journal
from fedids.privacy.keys import Roster, SiteKeys
from fedids.privacy.layout import Abstain, Arrays, Layout
from fedids.privacy.masking import MaskedSum, Member
from fedids.privacy.masks import Channels
from fedids.privacy.messages import Abstention, Answer, Open, Refused, read_request
from fedids.privacy.noise import noisy_fields
from fedids.privacy.paillier import PublicKey
from fedids.privacy.policy import Compute, Policy, Refusal, RefusedError, require
from fedids.privacy.signatures import TAGGED, statement, tag, to_sign

Contribute = Callable[[Open], tuple[Layout, Arrays | Abstain] | Abstain]
"""This site's arrays. A code beside a layout may depend on its rows, and is hidden if it can be. One alone is not."""

log = logging.getLogger(__name__)


class Responder:
    """Answers one request at a time, and takes part in one sum at a time: a new sum ends the one before."""

    def __init__(
        self,
        keys: SiteKeys,
        roster: Roster,
        policy: Policy,
        journal: Path,
        compute: Compute = operator.call,
        on_error: Callable[[Exception], None] = lambda _: None,
    ) -> None:
        if roster.signing.get(keys.name) != keys.public:
            raise FedidsError(f"The roster does not list the key of site '{keys.name}'. Use both from the same kit.")
        self._keys, self._policy, self._compute, self._on_error = keys, policy, compute, on_error
        # A site that would make up a total alone, as on one machine, has nothing to lose by a forgotten entry.
        self._member = Member(keys, roster, Journal(journal, durable=policy.fewest_contributors > 1), compute)
        self._signer = Ed25519PrivateKey.from_private_bytes(keys.signing)
        self.end_run()

    def respond(self, request: bytes, contribute: Contribute) -> bytes:
        """Never raises. Whatever goes wrong, a fixed code is all that leaves the site."""
        try:
            return self._reply(request, contribute).pack()
        except RefusedError as refusal:
            return Refused(code=refusal.code).pack()
        except Exception as error:
            return Abstention(code=self._failed(error)).pack()

    def unseal(self, sealed: bytes, layout: Layout) -> Arrays:
        """Decrypt a Paillier total. One that is damaged, or not meant for this key and layout, raises FedidsError."""
        if self._keys.paillier is None:
            raise FedidsError(f"Site '{self._keys.name}' has no Paillier key. Issue keys with one.")
        return sealing.unseal(self._keys.paillier, sealed, layout, self._compute)

    def end_run(self) -> None:
        """Forget the run's channel key, so that whoever breaks in later cannot read its shares."""
        self._run: str | None = None
        self._channels = Channels(self._keys.name)
        self._opened: set[bytes] = set()
        self._masked: MaskedSum | None = None

    def _reply(self, packed: bytes, contribute: Contribute) -> Answer | Abstention:
        request, asked = self._compute(read_request, packed)
        if isinstance(request, Open):
            answer = self._open(request, asked, contribute)
        elif self._masked and self._masked.sum_id == request.sum_id:
            answer = self._masked.answer(request)
        else:
            raise RefusedError(Refusal.OUT_OF_ORDER)
        if isinstance(answer, Abstain):
            return Abstention(code=answer)
        stated = statement(request.sum_id, request.stage, answer.data, answer.boxes)
        signed = to_sign(stated, asked, self._minimum)
        tagged = self._masked if request.stage in TAGGED else None
        signature = tag(tagged.tag_key, signed) if tagged else self._signer.sign(signed)
        return answer.model_copy(update={"minimum": self._minimum, "signature": signature})

    def _open(self, request: Open, asked: bytes, contribute: Contribute) -> Answer | Abstain:
        key = self._keys.paillier.public if self._keys.paillier else None
        self._admit(request, key)
        contribution = contribute(request)
        if isinstance(contribution, Abstain):
            return contribution
        layout, arrays = contribution
        codec = self._compute(codec_for, request.mode, tuple(layout.items()), request.sites)
        require(codec.fingerprint == request.layout, Refusal.LAYOUT)
        vector = self._encode(codec, arrays)
        if isinstance(vector, Abstain):
            if not self._policy.hides_abstention(request.mode):
                return vector
            if vector in (Abstain.NOT_FINITE, Abstain.OUT_OF_RANGE):
                log.warning("Site %s sends zeros in step %d: %s.", self._keys.name, request.step + 1, vector)
        elif request.mode == "none":
            return Answer(data=vector.tobytes())
        elif request.mode == "paillier" and key:
            return Answer(data=sealing.encrypt(key, codec, vector))
        own = None if isinstance(vector, Abstain) else vector
        self._masked = MaskedSum(self._member, self._channels, request, asked, codec, own)
        is_noisy = bool(noisy_fields(layout))
        return self._masked.advertise(self._minimum, self._policy.fewest_contributors, is_noisy=is_noisy)

    def _admit(self, request: Open, key: PublicKey | None) -> None:
        """Refuse what can be refused before any work, or else make this the sum under way."""
        roster_size = len(self._member.roster.signing)
        minimum = self._policy.fewest_participants(request.mode, roster_size)
        require(request.mode in self._policy.modes, Refusal.MODE)
        require(request.sites >= minimum, Refusal.TOO_FEW)
        require(request.sites <= roster_size, Refusal.UNKNOWN_SITE)
        require(request.mode != "paillier" or (key and key.fingerprint == request.key), Refusal.KEY)
        require(request.sum_id not in self._opened, Refusal.REPLAYED)
        recorded = self._member.journal.recorded(request.run, request.step)
        require(not recorded or recorded.task in (None, request.task_digest), Refusal.REOPENED)
        if request.run != self._run:
            self.end_run()
        self._opened.add(request.sum_id)
        self._run, self._minimum, self._masked = request.run, minimum, None

    def _encode(self, codec: Codec, arrays: Arrays | Abstain) -> Vector | Abstain:
        try:
            return arrays if isinstance(arrays, Abstain) else codec.encode(arrays)
        except Exception as error:
            return self._failed(error)

    def _failed(self, error: Exception) -> Abstain:
        log.error("Site %s could not answer: %s: %s", self._keys.name, type(error).__name__, error)
        log.debug("Where it failed:", exc_info=True)
        self._on_error(error)
        return Abstain.FAILED
