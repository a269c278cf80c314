"""A site's part in a masked sum: the five rounds of Bonawitz et al. (2017), against an active coordinator."""

from collections.abc import Mapping

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fedids.privacy import shamir
from fedids.privacy.codec import Codec, Vector
from fedids.privacy.graph import Participants
from fedids.privacy.journal import Journal
from fedids.privacy.keys import Roster
from fedids.privacy.masks import COORDINATOR, KEY_SIZE, Channels, Masker
from fedids.privacy.messages import Answer, Confirm, Continuation, Mask, Open, Share, Unmask
from fedids.privacy.policy import Compute, Refusal, RefusedError, require
from fedids.privacy.signatures import Proof, is_signed, statement


class MaskedSum:
    """One site's secrets for one sum. Each round runs once, in order, and any refusal is final."""

    def __init__(
        self,
        channels: Channels,
        roster: Roster,
        journal: Journal,
        opening: Open,
        codec: Codec,
        vector: Vector,
        compute: Compute,
    ) -> None:
        self.sum_id = opening.sum_id
        self.tag_key = channels.key(COORDINATOR, opening.key, self.sum_id)
        self._site, self._channels, self._roster, self._journal = channels.name, channels, roster, journal
        self._codec, self._vector, self._compute = codec, vector, compute
        self._run, self._step, self._most_sites = opening.run, opening.step, opening.sites
        self._recorded = journal.recorded(opening.run, opening.step)
        self._mask_secret, self._self_seed = shamir.new_secret(), shamir.new_secret()
        self._mask_key = X25519PrivateKey.from_private_bytes(self._mask_secret)
        self._stages = iter(("share", "mask", "confirm", "unmask"))

    def advertise(self, minimum: int) -> Answer:
        """Round 0: send the public halves of the channel key and of a fresh mask key."""
        self._minimums = {self._site: minimum}
        keys = self._channels.public + self._mask_key.public_key().public_bytes_raw()
        return Answer(data=keys, recorded=self._recorded)

    def answer(self, request: Continuation) -> Answer:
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
        self._stages = stages
        return answer

    def _share(self, request: Share) -> Answer:
        """Round 1: give each neighbour, encrypted, a share of the mask key and one of the self-mask seed."""
        starters = set(request.starters)
        require(starters <= self._roster.signing.keys(), Refusal.UNKNOWN_SITE)
        require(self._site in starters and len(starters) <= self._most_sites, Refusal.MALFORMED)
        self._participants = Participants(self.sum_id, starters, self._roster, self._compute)
        graph = self._participants.graph
        require(request.keys.keys() == set(graph.neighbours(self._site)), Refusal.MALFORMED)

        # Peers who were told of other starters derive other keys, and cannot open each other's boxes.
        self._ciphers, self._peer_keys = {}, {}
        for peer, (keys, proof) in request.keys.items():
            self._verify(peer, statement(self.sum_id, "open", keys, {}), proof)
            _, self._minimums[peer], _ = proof
            self._ciphers[peer] = AESGCM(self._channels.key(peer, keys[:KEY_SIZE], self._participants.view))
            self._peer_keys[peer] = keys[KEY_SIZE:]
        self._check_participants()

        holders = graph.holders(self._site)
        of_key = shamir.split(self._mask_secret, len(holders), graph.threshold)
        of_seed = shamir.split(self._self_seed, len(holders), graph.threshold)
        shares = {holder: key + seed for holder, key, seed in zip(holders, of_key, of_seed, strict=True)}
        self._held = {self._site: shares.pop(self._site)}
        return Answer(boxes=self._box(shares, number=0))

    def _mask(self, request: Mask) -> Answer:
        """Round 2: send the vector under the self mask and one mask for each neighbour that shared."""
        view_when_shared = self._participants.view
        self._drop(request.missing)
        shares = self._unbox(request.boxes, view_when_shared, number=0)
        self._held |= shares
        masker = Masker(self._codec, self._vector, self.sum_id)
        masker.add(self._self_seed)
        for peer in shares:
            masker.add_pairwise(self._site, self._mask_key, peer, self._peer_keys[peer])
        masked = self._vector.tobytes()
        del self._vector
        # A receipt tells a neighbour which masks this vector is under. Without it a coordinator
        # could have a site mask with a few neighbours only, and report just those as dropped.
        return Answer(data=masked, boxes=self._box(dict.fromkeys(shares, b""), number=1))

    def _confirm(self, request: Confirm) -> Answer:
        """Round 3: sign the one list of contributors that this site will ever accept for this step."""
        view_when_masked = self._participants.view
        self._drop(request.dropped)
        self._unbox(request.boxes, view_when_masked, number=1)
        # Recorded before signing, not just before releasing: on a ring far fewer than a quorum need release shares.
        if not self._recorded:
            self._journal.record(self._run, self._step, self._participants.present)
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

    def _drop(self, sites: tuple[str, ...]) -> None:
        require(self._participants.graph.places.keys() >= set(sites), Refusal.UNKNOWN_SITE)
        require(self._site not in sites, Refusal.MALFORMED)
        self._participants.drop(sites)
        self._check_participants()

    def _check_participants(self) -> None:
        present, absent = self._participants.present, self._participants.absent
        require(not self._recorded or set(present) == set(self._recorded), Refusal.REOPENED)
        # A site's vector can be unmasked without it, so those who hold its shares enforce its minimum too.
        minimum = max(minimum for site, minimum in self._minimums.items() if site not in absent)
        require(len(present) >= minimum and self._participants.suffices(), Refusal.TOO_FEW)

    def _verify(self, peer: str, stated: bytes, proof: Proof) -> None:
        require(self._compute(is_signed, self._roster.signing[peer], stated, proof), Refusal.BAD_SIGNATURE)

    def _box(self, contents: Mapping[str, bytes], number: int) -> dict[str, bytes]:
        return {
            peer: self._ciphers[peer].encrypt(_nonce(self._site, peer, number), content, self._participants.view)
            for peer, content in contents.items()
        }

    def _unbox(self, boxes: Mapping[str, bytes], view: bytes, number: int) -> dict[str, bytes]:
        """Open one box from every neighbour still present."""
        require(boxes.keys() == self._ciphers.keys() - self._participants.absent, Refusal.MALFORMED)
        try:
            return {
                peer: self._ciphers[peer].decrypt(_nonce(peer, self._site, number), box, view)
                for peer, box in boxes.items()
            }
        except InvalidTag:
            raise RefusedError(Refusal.BAD_SIGNATURE) from None


def _nonce(sender: str, recipient: str, number: int) -> bytes:
    """A cipher key lasts for one sum, which a site opens only once, and carries two boxes each way."""
    return (2 * number + (sender > recipient)).to_bytes(12)
