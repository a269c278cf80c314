"""The words by which labels and measurements are known. They are evidence, to be weighed with what a column holds."""

import re

from fedids.tables.cells import key

NO, YES = ("0", "no"), ("1", "yes")

_HARM = "attack|malicious|anomaly|intrusion"
_OBVIOUS_COLUMN = re.compile(
    rf"labels?|class\d?|target|groundtruth|(is)?({_HARM})|attack-?(type|cat|category|label|class|name)"
)
_LABEL_COLUMN = re.compile(rf".*(label|class)(s|es)?|(is)?({_HARM})(type|cat|category|name)?")
LABEL_COLUMN_WORDS = (
    r"(.* )?labels?( .*)?|(sub ?)?(class|category)( ?\d+| name| id)?|difficulty( .*)?|ground truth"
    rf"|target|y|verdict|(is )?({_HARM}|malware|threat|benign|normal)"
    r"( ?(type|cat|category|sub ?category|class|name|family|id|code|flag|stage|tool))?( \d+)?"
)
"""Whole names, as `words`, that only a label column has."""
_LABEL_WORDS = re.compile(r"\b(label\w*|lable|lbl|class|target|outcome|result|truth|gt|verdict|binary|encoded)\b")
_VAGUE_WORDS = re.compile(
    r"\b(type|kind|cat|category|flag|tag|mark|marker|event|scenario|situation|condition|fault|faulty|bad|outlier"
    r"|incident|status)\b"
)
_ATTACK_WORDS = re.compile(
    r"attack|malicious|malware|anomal|abnormal|intrusion|botnet|mirai|gafgyt|spoof|brute ?force|ransom|backdoor"
    r"|\b(att|atk|[dr]*dos|(port ?)?scan(s|ning)?|\w*flood(s|ing)?|brute|inject(ion|ed)?(?! mou?ld)|mitm|replay"
    r"|recon(naissance)?|exploits?|xss|tamper\w*|compromised|infected|hacked)\b"
)
_BENIGN_NAME = re.compile(
    r"(benign|normal|legit|legitimate|clean|harmless)(traffic)?|no(n|t)?-?(attack|malicious|anomaly)"
)
_BENIGN_WORDS = re.compile(r"\b(benign|normal|legit|legitimate)(traffic)?\d*\b")
_NEGATION = re.compile(r"\b(no|non|not|un|ab)\b")
_PLACEHOLDER = re.compile(
    r"(no|not|non|un|missing|without|needs?|tobe)(yet|manual)?(label(l?ed|l?ing|s)?|classified|assigned|defined|set)"
    r"|label(missing|needed)|tb[ad]|todo|pending|placeholder"
)

_COUNTS = (
    r"count|cnt|ct|num of|n|tn|p(?= )|per|same|distinct|unique|rate|ratio|delta|diff|len|bytes|pkts|packets|total"
    r"|mean|avg|entropy"
)
_TCP_FLAGS = "syn|ack|fin|rst|psh|urg"
COUNT_WORDS = re.compile(rf"\b({_COUNTS}|is|has|{_TCP_FLAGS})\b")
QUANTITY_WORDS = re.compile(
    rf"\b({_COUNTS}|sum|min|max|std|size|length|duration|dur|iat|port|dport|window|win|value|register|level|temp"
    r"|temperature|pressure|speed|energy|kwh|volume|[sd]?(byte|octet|pkt)s?)\b"
)
_STATE_WORDS = re.compile(
    rf"\b({_TCP_FLAGS}|ece|cwr|proto|protocol|tcp|udp|icmp|igmp|arp|ip|dns|http|https|tls|ssl|mqtt|modbus|service"
    r"|function|fc|num|failed|logged|login|pump|valve|motor|fan|heater|relay|switch|door|coil|breaker|light|on|off"
    r"|open|closed|running|enabled|state|mode)\b|[a-z]{3}[^aiosu]s$"
)


def words(name: str) -> str:
    """A name as lower-case words: `Scr_IP`, `scr.ip` and `ScrIP` are all "scr ip"."""
    name = re.sub("DoS", "DOS", name)
    spaced = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


def is_obvious_label_name(name: str) -> bool:
    """Whether a column of this name is taken for the label unasked."""
    return bool(_OBVIOUS_COLUMN.fullmatch(key(name)))


def is_label_name(name: str) -> bool:
    """Whether a column of this name holds labels, though perhaps not those that are wanted."""
    return bool(_LABEL_COLUMN.fullmatch(key(name)))


def suggests_labels(name: str) -> bool:
    """Whether a column's name speaks of labels or of attacks, and not as `dns_class` and `scan_count` do."""
    if names_attack(name) or names_benign(name):
        return not re.search(rf"\b({_COUNTS})\b", words(name))
    return (is_label_name(name) or bool(_LABEL_WORDS.search(words(name)))) and not names_measurement(name)


def might_name_labels(name: str) -> bool:
    """Whether it has a word that labels share with features, such as "type" or "flag"."""
    return bool(_VAGUE_WORDS.search(words(name)))


def names_measurement(name: str) -> bool:
    """Whether a column's name is that of a quantity, of a protocol's field or of a machine's state."""
    return bool(QUANTITY_WORDS.search(words(name)) or _STATE_WORDS.search(words(name)))


def is_benign_name(name: str) -> bool:
    """Whether a word says "no attack" wherever it stands, even in a column that holds no labels."""
    return bool(_BENIGN_NAME.fullmatch(key(name)))


def names_benign(name: str) -> bool:
    """The same for a class or a file, whose name may say more: `Normal_Modbus`, but not `not normal`."""
    text = words(name)
    says_so = _BENIGN_WORDS.search(text) and not _NEGATION.search(text) and not _ATTACK_WORDS.search(text)
    return is_benign_name(name) or bool(says_so)


def names_attack(name: str) -> bool:
    return bool(_ATTACK_WORDS.search(re.sub(r"\d+", " ", words(name)))) and not is_benign_name(name)


def is_any_attack(label: str) -> bool:
    """Whether a label says that a row is an attack, and not which."""
    return key(label) in (*_HARM.split("|"), *YES)


def is_placeholder(label: str) -> bool:
    """Whether a label only says that the row has none."""
    return bool(_PLACEHOLDER.fullmatch(words(label).replace(" ", "")))


def is_undecided(label: str) -> bool:
    """Whether a label leaves open what the row is. Some tables do have such a class."""
    return key(label) in ("unknown", "background")
