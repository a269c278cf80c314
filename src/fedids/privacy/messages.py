"""Every message of a sum, and its form on the wire."""

import hashlib
from functools import cached_property
from typing import Annotated, Literal, TypeVar

import msgpack
from pydantic import BaseModel, ConfigDict, Field, RootModel

from fedids.privacy.layout import Abstain
from fedids.privacy.policy import Mode, Refusal, RefusedError
from fedids.privacy.signatures import Proof, digest


class Message(BaseModel):
    """What all messages share: strict fields, and MessagePack on the wire."""

    model_config = ConfigDict(frozen=True, strict=True, extra="forbid", hide_input_in_errors=True)

    def pack(self) -> bytes:
        packed: bytes = msgpack.packb(self.model_dump())
        return packed


class Open(Message):
    """Starts a sum. `sites` were asked, which sets the lane widths, and `layout` is the codec's fingerprint.

    `key` is the Paillier key's fingerprint, or for a masked sum the coordinator's channel key.
    """

    stage: Literal["open"] = "open"
    format: Literal[2] = 2
    mode: Mode
    run: str
    step: int = Field(ge=0)
    nonce: bytes
    sites: int = Field(ge=1)
    layout: bytes
    key: bytes
    task: bytes = b""

    @cached_property
    def task_digest(self) -> str:
        return hashlib.sha256(self.task).hexdigest()

    @cached_property
    def sum_id(self) -> bytes:
        return digest(self.mode, self.run, self.step, self.nonce, self.sites, self.layout)


class Share(Message):
    """Names the starters, and forwards their encrypted intents, joined in that order, and the neighbours' keys."""

    stage: Literal["share"] = "share"
    sum_id: bytes
    starters: tuple[str, ...]
    intents: bytes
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


class Request(RootModel[Annotated[Open | Continuation, Field(discriminator="stage")]]):
    """Whatever a coordinator may send."""


class Answer(Message):
    """A site's reply to one stage of a sum.

    `data` is for the coordinator and `boxes` concern one peer each.

    `minimum` is the fewest sites whose total the site joins. `recorded` names the sites that this step is tied to; the
    site enforces that by itself, so it is mere advice and is not signed.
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
    """The request broke the protocol or the site's policy."""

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
