"""The coordinator's part in a masked sum: relay the sites' messages, add their vectors, take the masks off."""

from collections.abc import Mapping
from functools import partial
from itertools import islice

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedids.privacy import intents, shamir
from fedids.privacy.codec import Codec, Vector
from fedids.privacy.exchange import Exchange, Requests
from fedids.privacy.graph import Graph, Participants
from fedids.privacy.masks import KEY_SIZE, Masker
from fedids.privacy.messages import Answer, Confirm, Mask, Share, Unmask
from fedids.privacy.policy import Refusal

Answers = Mapping[str, Answer]

_KEYS_SIZE = 2 * KEY_SIZE


def masked_sum(exchange: Exchange, openings: Requests, codec: Codec) -> tuple[Vector, list[str]]:
    """The total and its contributors. There are none if too few sites stay to the end."""
    sum_id, nothing = exchange.sum_id, (codec.zeros(), list[str]())

    def advertises(site: str, answer: Answer) -> bool:
        is_whole = len(answer.data) == _KEYS_SIZE + intents.SIZE and not answer.boxes
        return is_whole and exchange.connect(site, answer.data[:KEY_SIZE])

    adverts = exchange.enlist(openings, advertises)
    participants = Participants(sum_id, _starters(adverts, exchange.left_out), exchange.roster, exchange.compute)
    if not participants.suffices():
        return nothing
    graph = participants.graph
    neighbours = {site: set(graph.neighbours(site)) for site in graph.ring}

    def inbox(site: str, sent: Answers) -> dict[str, bytes]:
        return {peer: sent[peer].boxes[site] for peer in neighbours[site] if peer in sent}

    keys = {site: (adverts[site].data[:_KEYS_SIZE], exchange.proofs[site]) for site in graph.ring}
    joined = b"".join(adverts[site].data[_KEYS_SIZE:] for site in graph.ring)
    share = partial(Share, sum_id=sum_id, starters=graph.ring, intents=joined)
    to_share = {site: share(keys={peer: keys[peer] for peer in neighbours[site]}) for site in graph.ring}
    shared = exchange.enlist(to_share, lambda site, answer: answer.boxes.keys() == neighbours[site])
    participants.drop(missing := tuple(neighbours.keys() - shared.keys()))
    if not participants.suffices():
        return nothing

    to_mask = {site: Mask(sum_id=sum_id, missing=missing, boxes=inbox(site, shared)) for site in shared}
    masked = exchange.enlist(
        to_mask,
        lambda site, answer: len(answer.data) == codec.size and answer.boxes.keys() == to_mask[site].boxes.keys(),
    )
    participants.drop(dropped := tuple(shared.keys() - masked.keys()))
    if not participants.suffices():
        return nothing

    to_confirm = {site: Confirm(sum_id=sum_id, dropped=dropped, boxes=inbox(site, masked)) for site in masked}
    confirmed = exchange.ask(to_confirm, lambda _, answer: answer.data == participants.view and not answer.boxes)
    if len(confirmed) < graph.quorum:
        return nothing

    confirmations = {site: exchange.proofs[site] for site in islice(confirmed, graph.quorum)}
    to_unmask = dict.fromkeys(confirmed, Unmask(sum_id=sum_id, confirmations=confirmations))
    released = exchange.ask(to_unmask, lambda site, answer: answer.boxes.keys() == {site, *to_mask[site].boxes})

    total = codec.sum((answer.data for answer in masked.values()), codec)
    masker = Masker(codec, total, sum_id)
    try:
        for site in masked:
            masker.add(_recover(site, graph, released), subtract=True)
        for site in dropped:
            key = X25519PrivateKey.from_private_bytes(_recover(site, graph, released))
            for peer in neighbours[site] & masked.keys():
                masker.add_pairwise(site, key, peer, adverts[peer].data[KEY_SIZE:_KEYS_SIZE])
    except ValueError:
        return nothing
    return total, list(masked)


def _starters(adverts: Answers, left_out: dict[str, str]) -> set[str]:
    """Everyone who offers, unless the step was opened before: then exactly the recorded sites, or nobody."""
    records = {advert.recorded for advert in adverts.values() if advert.recorded}
    if not records:
        return set(adverts)
    starters = next((set(record) for record in sorted(records) if adverts.keys() >= set(record)), set())
    left_out |= {site: f"refused: {Refusal.REOPENED}" for site in adverts if site not in starters}
    return starters


def _recover(owner: str, graph: Graph, released: Answers) -> bytes:
    holders = enumerate(graph.holders(owner))
    offered = ((place, released[site].boxes[owner]) for place, site in holders if site in released)
    shares = dict(islice(offered, graph.threshold))
    if len(shares) < graph.threshold:
        raise ValueError("too few shares")
    return shamir.combine(shares)
