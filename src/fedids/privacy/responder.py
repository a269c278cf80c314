"""A site's side of the one primitive: check the request against the policy, and answer with a protected vector."""

import logging
import operator
from collections.abc import Callable
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fedids.errors import FedidsError
from fedids.privacy import sealing
from fedids.privacy.codec import codec_for
from fedids.privacy.journal import Journal
from fedids.privacy.keys import Roster, SiteKeys
from fedids.privacy.layout import Abstain, Arrays, Layout
from fedids.privacy.masking import MaskedSum
from fedids.privacy.masks import Channels
from fedids.privacy.messages import Abstention, Answer, Open, Refused, read_request
from fedids.privacy.policy import Compute, Policy, Refusal, RefusedError, require
from fedids.privacy.signatures import TAGGED, statement, tag, to_sign

Contribute = Callable[[str, int, bytes], tuple[Layout, Arrays] | Abstain]
"""From the run, the step and the task to this site's arrays."""

logger = logging.getLogger(__name__)


class Responder:
    """Answers one request at a time, and takes part in one sum at a time: a new sum ends the one before."""

    def __init__(
        self, keys: SiteKeys, roster: Roster, policy: Policy, journal: Path, compute: Compute = operator.call
    ) -> None:
        if roster.signing.get(keys.name) != keys.public:
            raise FedidsError(f"The roster does not list the key of site '{keys.name}'. Use both from the same kit.")
        self._keys, self._roster, self._policy, self._compute = keys, roster, policy, compute
        self._signer = Ed25519PrivateKey.from_private_bytes(keys.signing)
        self._journal = Journal(journal)
        self._channels = Channels(keys.name)
        self._opened: set[bytes] = set()
        self._masked: MaskedSum | None = None

    def respond(self, request: bytes, contribute: Contribute) -> bytes:
        """Never raises. Whatever goes wrong, a fixed code is all that leaves the site."""
        try:
            return self._reply(request, contribute).pack()
        except RefusedError as refusal:
            return Refused(code=refusal.code).pack()
        except Exception as error:
            logger.error("Site %s could not answer: %s: %s", self._keys.name, type(error).__name__, error)
            logger.debug("Where it failed:", exc_info=True)
            return Abstention(code=Abstain.FAILED).pack()

    def unseal(self, sealed: bytes, layout: Layout) -> Arrays:
        """Decrypt a Paillier total. One that is damaged, or not meant for this key and layout, raises FedidsError."""
        if self._keys.paillier is None:
            raise FedidsError(f"Site '{self._keys.name}' has no Paillier key. Issue keys with one.")
        return sealing.unseal(self._keys.paillier, sealed, layout, self._compute)

    def _reply(self, packed: bytes, contribute: Contribute) -> Answer | Abstention:
        request, asked = self._compute(read_request, packed)
        if isinstance(request, Open):
            answer = self._open(request, contribute)
        elif self._masked and self._masked.sum_id == request.sum_id:
            answer = self._masked.answer(request)
        else:
            raise RefusedError(Refusal.OUT_OF_ORDER)
        if isinstance(answer, Abstain):
            return Abstention(code=answer)
        minimum = self._policy.min_contributors
        stated = statement(request.sum_id, request.stage, answer.data, answer.boxes)
        signed = to_sign(stated, asked, minimum)
        tagged = self._masked if request.stage in TAGGED else None
        signature = tag(tagged.tag_key, signed) if tagged else self._signer.sign(signed)
        return answer.model_copy(update={"minimum": minimum, "signature": signature})

    def _open(self, request: Open, contribute: Contribute) -> Answer | Abstain:
        require(request.mode in self._policy.modes, Refusal.MODE)
        require(request.sites >= self._policy.min_contributors, Refusal.TOO_FEW)
        require(request.sites <= len(self._roster.signing), Refusal.UNKNOWN_SITE)
        key = self._keys.paillier.public if self._keys.paillier else None
        require(request.mode != "paillier" or (key and key.fingerprint == request.key), Refusal.KEY)
        require(request.sum_id not in self._opened, Refusal.REPLAYED)
        self._opened.add(request.sum_id)
        self._masked = None

        contribution = contribute(request.run, request.step, request.task)
        if isinstance(contribution, Abstain):
            return contribution
        layout, arrays = contribution
        codec = self._compute(codec_for, request.mode, tuple(layout.items()), request.sites)
        require(codec.fingerprint == request.layout, Refusal.LAYOUT)
        vector = codec.encode(arrays)
        if isinstance(vector, Abstain):
            return vector

        if request.mode == "none":
            return Answer(data=vector.tobytes())
        if request.mode == "paillier" and key:
            return Answer(data=sealing.encrypt(key, codec, vector))
        self._masked = MaskedSum(self._channels, self._roster, self._journal, request, codec, vector, self._compute)
        return self._masked.advertise(self._policy.min_contributors)
