"""The encoder that training and detection share: rows in, a matrix of scaled features out."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, PlainSerializer, PlainValidator

from fedids.features.rows import Rows
from fedids.tables.schema import Schema

CLIP = 8.0

Floats = Annotated[
    NDArray[np.float32],
    PlainValidator(lambda values: np.asarray(values, np.float32)),
    PlainSerializer(lambda array: array.tolist()),
]
"""An array that rests in JSON as a list."""


class FeatureSettings(BaseModel, frozen=True, extra="forbid"):
    """A recipe's [features] table."""

    scaling: Literal["log-standard", "log-histogram", "min-max"] = "log-standard"
    categories: Literal["one-hot", "ordinal"] = "one-hot"
    min_correlation: float = Field(default=0.0, ge=0, lt=1)


@dataclass(frozen=True)
class Encoder:
    """Numbers first, then categories. `center` and `scale` are [width]; a scale of 0 drops a feature."""

    schema: Schema
    settings: FeatureSettings
    center: Floats
    scale: Floats

    def encode(self, rows: Rows) -> NDArray[np.float32]:
        """Features [rows, width] within ±CLIP. A missing number becomes 0: the mean, or under min-max the minimum."""
        numbers = rows.numbers if self.settings.scaling == "min-max" else signed_log(rows.numbers)
        features = side_by_side(numbers, rows.codes, self.schema, self.settings)
        with np.errstate(over="ignore", invalid="ignore"):
            features -= self.center
            features *= self.scale
        np.copyto(features, 0, where=np.isnan(features))
        return np.clip(features, -CLIP, CLIP, out=features)

    def decode(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        """The number columns of `features` in their own units again. A dropped column has the value of `center`."""
        columns = len(self.schema.numbers)
        scale = np.where(self.scale == 0, np.inf, self.scale)
        numbers = (features / scale + self.center)[..., :columns].astype(np.float32)
        return numbers if self.settings.scaling == "min-max" else undo_signed_log(numbers)


def signed_log(numbers: NDArray[np.float32]) -> NDArray[np.float32]:
    """sign(x)·log(1 + |x|). NumPy vectorises `log` on more processors than `log1p`."""
    logs = np.abs(numbers)
    logs += 1
    return np.copysign(np.log(logs, out=logs), numbers, out=logs)


def undo_signed_log(logs: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(np.copysign(np.expm1(np.abs(logs)), logs))


def feature_names(schema: Schema, settings: FeatureSettings) -> list[str]:
    """The column behind each encoded feature; a one-hot category stands once for each value and once for "other"."""
    names = [column.name for column in schema.numbers]
    for column in schema.categories:
        names += [column.name] * (len(column.values) + 1 if settings.categories == "one-hot" else 1)
    return names


def side_by_side(
    numbers: NDArray[np.float32], codes: NDArray[np.int16], schema: Schema, settings: FeatureSettings
) -> NDArray[np.float32]:
    """The numbers as they are, followed by the categories as values from 0 to 1."""
    features = np.zeros((len(numbers), len(feature_names(schema, settings))), np.float32)
    first = numbers.shape[1]
    features[:, :first] = numbers
    sizes = np.array([len(column.values) + 1 for column in schema.categories], np.intp)
    if settings.categories == "one-hot":
        np.put_along_axis(features, first + np.cumsum(sizes) - sizes + codes, 1, axis=1)
    else:
        features[:, first:] = codes / np.maximum(sizes - 1, 1)
    return features
