"""The model file: an ONNX network whose metadata holds the rest of the detector, a format version and a checksum."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import TypeAdapter

from fedids.detection.decision import Rule, Verdicts
from fedids.errors import FedidsError
from fedids.features.rows import Rows
from fedids.files import File
from fedids.tables.schema import Schema

# ONNX Runtime reads this once, on import, and otherwise sends telemetry. No other module imports it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

if TYPE_CHECKING:
    import onnx

MODEL_FILE = "model.onnx"
FORMATS = ("1", "2")
"""The second adds the rule's `doubt`. A model without one keeps the first, which every release reads."""
NO_CLASSIFIER = "no classifier"
"""The name of a graph that gives `benign_logits` whatever its input, and so need not be run."""
RULED_OUT = -1e4
"""A logit so low that its class has no chance at all."""

_BLANK_CHECKSUM = "checksum" * 8
_BLOCK_ROWS = 1024
_RULE = TypeAdapter(Rule)


def pack_model(network: "onnx.ModelProto", rule: Rule) -> bytes:
    """The model file's bytes. The checksum is the SHA-256 of those bytes with a placeholder in its own place."""
    unused = {name for name in ("common", "doubt") if not getattr(rule, name)}
    text = _RULE.dump_json(rule, exclude=unused).decode()
    metadata = {"format": FORMATS[bool(rule.doubt)], "rule": text, "sha256": _BLANK_CHECKSUM}
    del network.metadata_props[:]
    for key, value in metadata.items():
        network.metadata_props.add(key=f"fedids.{key}", value=value)
    content: bytes = network.SerializeToString(deterministic=True)
    before, _, after = content.rpartition(_BLANK_CHECKSUM.encode())
    return before + hashlib.sha256(content).hexdigest().encode() + after


def benign_logits(schema: Schema, rows: int) -> NDArray[np.float32]:
    """Logits that rule out every attack, as a read-only view of one row."""
    return np.broadcast_to(np.where(schema.is_benign, 0, RULED_OUT).astype(np.float32), (rows, len(schema.classes)))


def model_path(path: File) -> Path:
    """The model file, given it or its run's folder."""
    return Path(path, MODEL_FILE) if Path(path).is_dir() else Path(path)


def free_path(path: File, *, overwrite: bool) -> Path:
    """Where a model given this file or folder would be written. A trained model is lost only on request."""
    file = model_path(path)
    if file.exists() and not overwrite:
        raise FedidsError(f"{file} exists already. Choose another --out, or add --overwrite.")
    return file


@dataclass(frozen=True)
class Model:
    """A model file, checked and ready to run. It has no `session` if it was trained without labels."""

    content: bytes
    sha256: str
    rule: Rule
    session: onnxruntime.InferenceSession | None

    @classmethod
    def load(cls, path: File) -> Self:
        """Open a model file, or the run's folder that holds it. Fails if it is missing, damaged or too new."""
        file = model_path(path)
        if not file.is_file():
            raise FedidsError(f"There is no model at {file}. Give a finished run's folder or its {MODEL_FILE}.")
        return cls.parse(file.read_bytes(), str(file))

    @classmethod
    def parse(cls, content: bytes, source: str) -> Self:
        damaged = FedidsError(f"{source} is damaged or is not a fedids model. Copy it again from its run, or retrain.")
        try:
            session = onnxruntime.InferenceSession(content, _session_options(), providers=["CPUExecutionProvider"])
            metadata = session.get_modelmeta().custom_metadata_map
            version, sha256 = metadata["fedids.format"], metadata["fedids.sha256"]
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise damaged from error
        if hashlib.sha256(content.replace(sha256.encode(), _BLANK_CHECKSUM.encode(), 1)).hexdigest() != sha256:
            raise damaged
        if version not in FORMATS:
            raise FedidsError(
                f"{source} has model format {version}, and this fedids reads up to {FORMATS[-1]}. Upgrade fedids."
            )
        has_classifier = session.get_modelmeta().graph_name != NO_CLASSIFIER
        return cls(content, sha256, _RULE.validate_json(metadata["fedids.rule"]), session if has_classifier else None)

    @property
    def schema(self) -> Schema:
        return self.rule.encoder.schema

    def encode(self, frame: pl.DataFrame) -> NDArray[np.float32]:
        """A conformed frame's features [rows, width]."""
        return self.rule.encoder.encode(Rows.from_frame(frame, self.schema))

    def logits(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        """The network's output [rows, classes], worked out a cache-sized block at a time."""
        if self.session is None:
            return benign_logits(self.schema, len(features))
        logits = np.empty((len(features), len(self.schema.classes)), np.float32)
        for top in range(0, len(features), _BLOCK_ROWS):
            block = slice(top, top + _BLOCK_ROWS)
            logits[block] = self.session.run(["logits"], {"features": features[block]})[0]
        return logits

    def decide(self, frame: pl.DataFrame) -> Verdicts:
        """The verdicts on a conformed frame."""
        features = self.encode(frame)
        return self.rule.decide(features, self.logits(features))

    def with_rule(self, rule: Rule) -> Self:
        """The same network under another rule."""
        import onnx  # slow to import, and detection has no other use for it

        return self.parse(pack_model(onnx.load_from_string(self.content), rule), "The new model")


def _session_options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # Idle threads would spin on the cores that parsing needs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options
