"""Every message of a sum, its form on the wire, and what a site's signature covers."""

import hashlib
import hmac
from enum import StrEnum, auto
from typing import Annotated, Literal, TypeVar

import msgpack
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from pydantic import BaseModel, ConfigDict, Field, RootModel

from fedids.privacy.layout import Abstain
from fedids.privacy.policy import Mode


class Refusal(StrEnum):
    """Why a site will not do as asked."""

    MALFORMED = auto()
    MODE = auto()
    KEY = auto()
    LAYOUT = auto()
    TOO_FEW = auto()
    UNKNOWN_SITE = auto()
    BAD_SIGNATURE = auto()
    REPLAYED = auto()
    OUT_OF_ORDER = auto()
    REOPENED = auto()


class RefusedError(Exception):
    """Ends a site's part in a sum."""

    def __init__(self, code: Refusal) -> None:
        self.code = code


def require(condition: object, otherwise: Refusal) -> None:
    if not condition:
        raise RefusedError(otherwise)


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, extra="forbid", hide_input_in_errors=True)

    def pack(self) -> bytes:
        packed: bytes = msgpack.packb(self.model_dump())
        return packed


class Open(Message):
    """Starts a sum. `sites` were asked, which sets the lane widths, and `layout` is the codec's fingerprint.

    `key` is the Paillier key's fingerprint, or for a masked sum the coordinator's channel key.
    """

    stage: Literal["open"] = "open"
    format: Literal[1] = 1
    mode: Mode
    run: str
    step: int
    nonce: bytes
    sites: int = Field(ge=1)
    layout: bytes
    key: bytes
    task: bytes = b""

    @property
    def sum_id(self) -> bytes:
        return digest(self.mode, self.run, self.step, self.nonce, self.sites, self.layout)


Proof = tuple[bytes, int, bytes]
"""What a peer needs to check a forwarded answer: the digest of its request, its `minimum` and its signature."""


class Share(Message):
    """Names the starters, and forwards the neighbours' signed keys."""

    stage: Literal["share"] = "share"
    sum_id: bytes
    starters: tuple[str, ...]
    keys: dict[str, tuple[bytes, Proof]]


class Mask(Message):
    """Names the starters that shared nothing, and forwards the other neighbours' encrypted shares."""

    stage: Literal["mask"] = "mask"
    sum_id: bytes
    missing: tuple[str, ...]
    boxes: dict[str, bytes]


class Confirm(Message):
    """Names the sites that shared but sent no vector, and forwards the other neighbours' receipts."""

    stage: Literal["confirm"] = "confirm"
    sum_id: bytes
    dropped: tuple[str, ...]
    boxes: dict[str, bytes]


class Unmask(Message):
    """Forwards the confirmations. It cannot ask for a kind of share: that follows from what was confirmed."""

    stage: Literal["unmask"] = "unmask"
    sum_id: bytes
    confirmations: dict[str, Proof]


Continuation = Share | Mask | Confirm | Unmask

TAGGED = ("share", "mask", "unmask")
"""No peer has to check these stages' answers, so an HMAC tag stands in for the far slower signature."""


class Request(RootModel[Annotated[Open | Continuation, Field(discriminator="stage")]]):
    """Whatever a coordinator may send."""


class Answer(Message):
    """`data` is for the coordinator and `boxes` concern one peer each.

    `minimum` is the fewest contributors whose total the site joins. `recorded` names the sites that this step is tied
    to; the site enforces that by itself, so it is mere advice and is not signed.
    """

    kind: Literal["answer"] = "answer"
    data: bytes = b""
    boxes: dict[str, bytes] = Field(default_factory=dict)
    minimum: int = 1
    recorded: tuple[str, ...] = ()
    signature: bytes = b""


class Abstention(Message):
    """Like a refusal, it is not signed: whoever could forge one could as well withhold the answer."""

    kind: Literal["abstention"] = "abstention"
    code: Abstain = Field(strict=False)


class Refused(Message):
    kind: Literal["refused"] = "refused"
    code: Refusal = Field(strict=False)


class Reply(RootModel[Annotated[Answer | Abstention | Refused, Field(discriminator="kind")]]):
    """Whatever a site may send."""


Model = TypeVar("Model", bound=BaseModel)


def unpack(model: type[Model], packed: bytes) -> Model:
    """Parse and validate; anything else raises ValueError."""
    return model.model_validate(msgpack.unpackb(packed, use_list=False))


def read_request(packed: bytes) -> tuple[Open | Continuation, bytes]:
    """A request and its digest."""
    try:
        return unpack(Request, packed).root, digest(packed)
    except ValueError:
        raise RefusedError(Refusal.MALFORMED) from None


def digest(*parts: object) -> bytes:
    """SHA-256 of an encoding in which no two lists of parts look alike."""
    return hashlib.sha256(msgpack.packb(parts)).digest()


def statement(sum_id: bytes, stage: str, data: bytes, boxes: dict[str, bytes]) -> bytes:
    """What a site answers, tied to the sum and the stage."""
    return digest("fedids answer 1", sum_id, stage, hashlib.sha256(data).digest(), boxes)


def to_sign(stated: bytes, asked: bytes, minimum: int) -> bytes:
    """A statement, the digest of the very request that it answers, and the site's minimum."""
    return b"%b%d:%b" % (stated, minimum, asked)


def tag(key: bytes, signed: bytes) -> bytes:
    return hmac.digest(key, signed, "sha256")


def is_signed(public_key: bytes, stated: bytes, proof: Proof) -> bool:
    asked, minimum, signature = proof
    try:
        Ed25519PublicKey.from_public_bytes(public_key).verify(signature, to_sign(stated, asked, minimum))
    except InvalidSignature:
        return False
    return True
