"""A site's findings in words. Text is made here, last, and nothing reads it back."""

from typing import NamedTuple

from fedids.detection.findings import Finding
from fedids.site.conversations import service_name
from fedids.site.rates import MEASURES
from fedids.traffic.protocols import function_name


class Sentence(NamedTuple):
    """A finding in words: `what` happened, and `why` that stands out at this site."""

    what: str
    why: str


_CONVERSATION = "{subject} opened {service} to {peer}"
_RATE_WHY = "that is over five times the most that was learned{peak}"
_SENTENCES = {
    ("new-device", ""): ("New device {subject}", "it was not in the traffic that was learned"),
    ("new-device", "talks"): (
        "New device {subject} opened {service} to {peer}",
        "it was not in the traffic that was learned",
    ),
    ("new-device", "online"): (
        "New device {subject} went online, with {service} to {peer}",
        "no such device does that here",
    ),
    ("new-conversation", ""): (_CONVERSATION, "these two had not talked on that service"),
    ("new-conversation", "industrial"): (_CONVERSATION, "it had never been a client of that industrial protocol"),
    ("new-conversation", "login"): (
        _CONVERSATION,
        "that service gives control of a host, and is new to one of the two",
    ),
    ("new-conversation", "role"): (_CONVERSATION, "it had only ever been a server"),
    ("new-conversation", "service"): (_CONVERSATION, "it had never been a client of that service"),
    ("new-conversation", "tunnel"): ("{subject} opened a {service} tunnel to {peer}", "there was no such tunnel"),
    ("internet", ""): (_CONVERSATION + " on the internet", "it had never used that service there"),
    ("internet", "service"): (_CONVERSATION + " on the internet", "it had never used that service there"),
    ("internet", "first"): ("{subject} went online, with {service} to {peer}", "it had never contacted the internet"),
    ("internet", "inbound"): (
        "{subject} on the internet opened {service} to {peer}",
        "nothing outside had ever done that",
    ),
    ("command", ""): (
        "{subject} sent {peer} the {service} {operation} command {function}",
        "it had never sent it that command",
    ),
    ("spoofing", "frame"): ("{subject} sent packets as {peer}, from MAC {mac}", "that address belongs to another MAC"),
    ("spoofing", ""): ("{subject} claimed the address {peer} for MAC {mac}", "that address belongs to another MAC"),
    ("arp-flood", ""): ("{subject} sent {amount:,.0f} or more ARP requests in {window}, from MAC {mac}", _RATE_WHY),
    ("arp-flood", "replies"): (
        "{peer} got {amount:,.0f} or more ARP replies in {window} unasked, from MAC {mac}",
        _RATE_WHY,
    ),
    ("rate", "connections"): (
        "{subject} opened {amount:,.0f} or more {service} connections in {window}, to {peer}",
        _RATE_WHY,
    ),
    ("rate", "packets"): ("{subject} sent {amount:,.0f} or more {service} packets in {window}, to {peer}", _RATE_WHY),
    ("rate", "writes"): ("{subject} sent {amount:,.0f} or more {service} writes in {window}, to {peer}", _RATE_WHY),
    ("upload", ""): ("{subject} sent {amount:,.0f} bytes or more in {window}, with {service} to {peer}", _RATE_WHY),
    ("beacon", ""): (
        "{subject} calls {peer} on {service} about every {amount:,.0f} s",
        "no device here had contacted that peer",
    ),
    ("sweep", ""): ("{subject} tried {service} on {peer}", "it had never tried those hosts or ports"),
    ("silence", ""): (
        "{subject} has gone silent",
        "it was heard every {usual:.0f} min, and the other devices still are",
    ),
    ("silence", "absent"): ("{subject} has not been heard", "it was heard every {usual:.0f} min"),
    ("silence", "outage"): ("The sensor heard nothing at all for {amount:,.0f} min", "it may have been deaf"),
    ("silence", "deaf"): (
        "{subject} has gone silent, as have most devices",
        "check the mirror, the link and the logger",
    ),
}


def sentence(finding: Finding) -> Sentence:
    texts = _SENTENCES.get((finding.kind, finding.detail)) or _SENTENCES[finding.kind, ""]
    words = finding._asdict() | {"service": service_name(finding.service)}
    words["peak"] = f", {finding.usual:,.0f}" if finding.usual else ""
    if finding.function >= 0:
        words["function"] = (
            f"{finding.function} ({function_name(finding.service, finding.function, finding.operation)})"
        )
    if finding.detail in MEASURES:
        words["window"] = f"{MEASURES[finding.detail].window_s // 60} min"
    return Sentence(*(text.format_map(words) for text in texts))
