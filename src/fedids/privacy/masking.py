"""A site's part in a masked sum: the five rounds of Bonawitz et al. (2017), against an active coordinator."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedids.privacy import intents, shamir
from fedids.privacy.codec import Codec, Vector
from fedids.privacy.graph import Participants
from fedids.privacy.journal import Entry, Journal
from fedids.privacy.keys import Roster, SiteKeys
from fedids.privacy.layout import Abstain
from fedids.privacy.masks import COORDINATOR, KEY_SIZE, Channels, Masker
from fedids.privacy.messages import Answer, Confirm, Continuation, Mask, Open, Share, Unmask
from fedids.privacy.policy import Compute, Refusal, RefusedError, require
from fedids.privacy.signatures import Proof, is_signed, statement

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Member:
    """What a site brings to every sum."""

    keys: SiteKeys
    roster: Roster
    journal: Journal
    compute: Compute


class MaskedSum:
    """One site's secrets for one sum. Each round runs once, in order, and any refusal is final.

    `asked` is the digest of the opening request. A site without a `vector` sends zeros.
    """

    def __init__(
        self, member: Member, channels: Channels, opening: Open, asked: bytes, codec: Codec, vector: Vector | None
    ) -> None:
        self.sum_id = opening.sum_id
        self.tag_key = channels.connect(COORDINATOR, opening.key)
        self._site, self._member, self._channels = channels.name, member, channels
        self._opening, self._asked, self._codec, self._vector = opening, asked, codec, vector
        self._recorded = member.journal.recorded(opening.run, opening.step)
        self._mask_secret, self._self_seed = shamir.new_secret(), shamir.new_secret()
        self._mask_key = X25519PrivateKey.from_private_bytes(self._mask_secret)
        self._stages = iter(("share", "mask", "confirm", "unmask"))

    def advertise(self, participants: int, contributors: int, *, is_noisy: bool = False) -> Answer:
        """Round 0: send the public halves of the channel key and of a fresh mask key, and the site's minimums.

        Zeros hold no noise, so they cannot make up the participants that a noisy vector counts on.
        """
        self._minimums, self._is_noisy = {self._site: participants}, is_noisy
        intent = 0 if self._vector is None else participants if is_noisy else contributors
        self._intent = intents.encrypt(self._member.keys.group_key, self._asked, self._site, intent)
        keys = self._channels.public + self._mask_key.public_key().public_bytes_raw()
        return Answer(data=keys + self._intent, recorded=self._recorded.contributors if self._recorded else ())

    def answer(self, request: Continuation) -> Answer | Abstain:
        stages, self._stages = self._stages, iter(())
        require(request.stage == next(stages, None), Refusal.OUT_OF_ORDER)
        match request:
            case Share():
                answer = self._share(request)
            case Mask():
                answer = self._mask(request)
            case Confirm():
                answer = self._confirm(request)
            case Unmask():
                answer = self._unmask(request)
        if isinstance(answer, Answer):
            self._stages = stages
        return answer

    def _share(self, request: Share) -> Answer | Abstain:
        """Round 1: give each neighbour, encrypted, a share of the mask key and one of the self-mask seed.

        If too few have anything to add, all say that none has, so that the coordinator cannot tell few from none.
        """
        member, starters = self._member, set(request.starters)
        require(starters <= member.roster.signing.keys(), Refusal.UNKNOWN_SITE)
        require(self._site in starters and len(starters) <= self._opening.sites, Refusal.MALFORMED)
        self._participants = Participants(self.sum_id, starters, member.roster, member.compute)
        graph = self._participants.graph
        require(request.keys.keys() == set(graph.neighbours(self._site)), Refusal.MALFORMED)

        encrypted = member.compute(intents.split, request.starters, request.intents)
        require(encrypted[self._site] == self._intent, Refusal.MALFORMED)
        self._peer_keys = {}
        for peer, (keys, proof) in request.keys.items():
            self._verify(peer, statement(self.sum_id, "open", keys + encrypted[peer], {}), proof)
            asked, self._minimums[peer], _ = proof
            require(asked == self._asked, Refusal.TASK)
            self._channels.connect(peer, keys[:KEY_SIZE])
            self._peer_keys[peer] = keys[KEY_SIZE:]
        self._check_participants()
        group_key = member.keys.group_key
        self._intents = member.compute(intents.decrypt, group_key, self._asked, request.starters, request.intents)
        group = self._largest_group()
        if self._vector is not None and self._site not in group:
            log.warning("%s adds nothing to step %d: too few other sites do.", self._site, self._opening.step + 1)
        if not group:
            return Abstain.NOTHING_TO_ADD

        holders = graph.holders(self._site)
        of_key = shamir.split(self._mask_secret, len(holders), graph.threshold)
        of_seed = shamir.split(self._self_seed, len(holders), graph.threshold)
        shares = {holder: key + seed for holder, key, seed in zip(holders, of_key, of_seed, strict=True)}
        self._held = {self._site: shares.pop(self._site)}
        # Peers who were told of other starters have another view, and cannot open each other's boxes.
        return Answer(boxes=self._channels.box(shares, self._participants.view))

    def _mask(self, request: Mask) -> Answer:
        """Round 2: send the vector under the self mask and one mask for each neighbour that shared."""
        view_when_shared = self._participants.view
        self._drop(request.missing)
        shares = self._unbox(request.boxes, view_when_shared)
        self._held |= shares
        self._adding = self._largest_group()
        require(self._adding, Refusal.TOO_FEW)
        if self._is_noisy:
            self._keep_to_earlier_peers()
        vector = self._vector if self._vector is not None and self._site in self._adding else _zeros(self._codec)
        del self._vector
        masker = Masker(self._codec, vector, self.sum_id)
        masker.add(self._self_seed)
        for peer in shares:
            masker.add_pairwise(self._site, self._mask_key, peer, self._peer_keys[peer])
        # A receipt tells a neighbour which masks this vector is under. Without it a coordinator
        # could have a site mask with a few neighbours only, and report just those as dropped.
        receipts = self._channels.box(dict.fromkeys(shares, b""), self._participants.view)
        return Answer(data=vector.tobytes(), boxes=receipts)

    def _confirm(self, request: Confirm) -> Answer:
        """Round 3: sign the one list of contributors that this site will ever accept for this step."""
        view_when_masked = self._participants.view
        self._drop(request.dropped)
        self._unbox(request.boxes, view_when_masked)
        present, adding = self._participants.present, self._adding - self._participants.absent
        require(adding and adding == self._largest_group(), Refusal.TOO_FEW)
        # Recorded before signing, not just before releasing: on a ring far fewer than a quorum need release shares.
        zeros = tuple(sorted(set(present) - adding))
        if self._recorded and self._recorded.task:
            require(zeros == self._recorded.zeros, Refusal.REOPENED)
        else:
            run, step, task = self._opening.run, self._opening.step, self._opening.task_digest
            self._member.journal.record(Entry(run=run, step=step, contributors=present, task=task, zeros=zeros))
        return Answer(data=self._participants.view)

    def _unmask(self, request: Unmask) -> Answer:
        """Round 4: once a quorum signed that list, release one share per peer, of the seed or else of the key."""
        participants = self._participants
        require(request.confirmations.keys() <= set(participants.present), Refusal.UNKNOWN_SITE)
        require(len(request.confirmations) >= participants.graph.quorum, Refusal.TOO_FEW)
        confirmation = statement(self.sum_id, "confirm", participants.view, {})
        for peer, proof in request.confirmations.items():
            self._verify(peer, confirmation, proof)
        released = {
            owner: shares[: shamir.SIZE] if owner in participants.absent else shares[shamir.SIZE :]
            for owner, shares in self._held.items()
        }
        return Answer(boxes=released)

    def _keep_to_earlier_peers(self) -> None:
        """Refuse to send a noisy vector again, unless over two thirds of the earlier peers are present.

        A vector can be unmasked without its site. In a second total with other peers, it would let the coordinator
        average their noise away. Over two thirds of the earlier peers include an honest one that confirmed, if that sum
        had a total.
        """
        journal, present = self._member.journal, self._participants.present
        run, step = f"{self._opening.run} masked", self._opening.step
        if earlier := journal.recorded(run, step):
            require(3 * len({*earlier.contributors} & {*present}) > 2 * len(earlier.contributors), Refusal.REOPENED)
        journal.record(Entry(run=run, step=step, contributors=present))

    def _drop(self, sites: tuple[str, ...]) -> None:
        require(self._participants.graph.places.keys() >= set(sites), Refusal.UNKNOWN_SITE)
        require(self._site not in sites, Refusal.MALFORMED)
        self._participants.drop(sites)
        self._check_participants()

    def _check_participants(self) -> None:
        present, absent = self._participants.present, self._participants.absent
        require(not self._recorded or set(present) == set(self._recorded.contributors), Refusal.REOPENED)
        # A site's vector can be unmasked without it, so those who hold its shares enforce its minimum too.
        minimum = max(minimum for site, minimum in self._minimums.items() if site not in absent)
        require(len(present) >= minimum and self._participants.suffices(), Refusal.TOO_FEW)

    def _largest_group(self) -> set[str]:
        """Of the sites still present that have something to add, those whose minimums are met."""
        absent = self._participants.absent
        return intents.largest_group({site: minimum for site, minimum in self._intents.items() if site not in absent})

    def _verify(self, peer: str, stated: bytes, proof: Proof) -> None:
        member = self._member
        require(member.compute(is_signed, member.roster.signing[peer], stated, proof), Refusal.BAD_SIGNATURE)

    def _unbox(self, boxes: Mapping[str, bytes], view: bytes) -> dict[str, bytes]:
        """Open one box from every neighbour still present. Each round has a view of its own."""
        require(boxes.keys() == self._peer_keys.keys() - self._participants.absent, Refusal.MALFORMED)
        try:
            return {peer: self._channels.unbox(peer, box, view) for peer, box in boxes.items()}
        except InvalidTag:
            raise RefusedError(Refusal.BAD_SIGNATURE) from None


def _zeros(codec: Codec) -> Vector:
    """The vector whose every value is 0."""
    vector = codec.zeros()
    for lanes in codec.lanes:
        lanes.words(vector)[:] = lanes.offset
    return vector
