"""The contract that every network keeps, a user's own included."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from fedids.errors import FedidsError
from fedids.models.neural.family import make_learner
from fedids.models.neural.learner import LocalTraining
from fedids.models.neural.networks import StridedConvolution, build_network
from fedids.models.neural.settings import NetworkSettings, Training


def own_network(width, classes):
    norm = nn.BatchNorm1d(8, momentum=None)  # counts its batches, which must not carry from call to call
    return nn.Sequential(nn.Linear(width, 8), norm, nn.GELU(), nn.Dropout(0.1), nn.Linear(8, classes))


SIZES = {"mlp": (8, 8, 6), "light-cnn": (4, 6, 8), "cnn-lstm": (6, 5, 7, 4, 8)}
SIZES |= dict.fromkeys(["cnn", "lstm", "gru"], (6, 5, 8))
NETWORKS = {kind: NetworkSettings(kind=kind, hidden=hidden, dropout=0.1) for kind, hidden in SIZES.items()}
NETWORKS["own"] = own_network
OBJECTIVES = ["supervised", "contrastive", "consistency", "fixmatch", "uda"]
ADAM = Training(optimizer="adam", rate=0.02, batch=32)

every_network = pytest.mark.parametrize("network", NETWORKS.values(), ids=NETWORKS)
every_device = pytest.mark.parametrize("device", ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])


def rows(count, width, classes):
    labels = np.arange(count) % classes
    features = np.random.default_rng(0).normal(labels[:, None] - 1, 0.2, (count, width)).astype(np.float32)
    features.flags.writeable = False
    return features, labels


def as_bytes(weights):
    return {key: array.tobytes() for key, array in weights.items()}


@every_device
@every_network
@pytest.mark.parametrize(("width", "classes"), [(1, 2), (2, 3), (5, 2), (12, 4)])
def test_onnx_agrees_with_the_learner(network, width, classes, device):
    learner = make_learner(network, width, classes, device)
    features, labels = rows(65, width, classes)
    weights = learner.train(learner.initial_weights(1), features, labels, LocalTraining(ADAM, seed=0)).weights
    model = learner.to_onnx(weights)
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for part in (features, features[:1]):
        (logits,) = session.run(["logits"], {"features": part})
        np.testing.assert_allclose(logits, learner.logits(weights, part), atol=2e-5)


@every_network
def test_export_is_repeatable_and_names_no_file(network):
    learner = make_learner(network, 5, 3)
    weights = learner.initial_weights(1)
    model = learner.to_onnx(weights).SerializeToString()
    assert model == make_learner(network, 5, 3).to_onnx(weights).SerializeToString()
    assert b".py" not in model


@every_device
@every_network
@pytest.mark.parametrize("classes", [2, 3])
def test_learns(network, classes, device):
    learner = make_learner(network, 7, classes, device)
    features, labels = rows(128, 7, classes)
    trained = learner.train(
        learner.initial_weights(0), features, labels, LocalTraining(ADAM.model_copy(update={"steps": 120}), seed=0)
    )
    assert (learner.logits(trained.weights, features).argmax(axis=1) == labels).mean() > 0.9


@every_device
@every_network
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_training_depends_only_on_its_arguments(network, objective, device):
    training = ADAM.model_copy(update={"objective": objective, "confidence": 0, "proximal": 0.1, "weight_decay": 0.1})
    learner, fresh = (make_learner(network, 7, 3, device, labelled=training.needs_labels) for _ in range(2))
    start = learner.initial_weights(0)
    data = rows(65, 7, 3)
    other = learner.train(start, *data, LocalTraining(training, seed=1)).weights
    learner.logits(other, data[0])
    weights = learner.train(start, *data, LocalTraining(training, seed=0)).weights
    assert as_bytes(weights) == as_bytes(fresh.train(start, *data, LocalTraining(training, seed=0)).weights)
    assert as_bytes(weights) != as_bytes(other)
    assert as_bytes(start) == as_bytes(learner.initial_weights(0)) != as_bytes(learner.initial_weights(1))
    changed = np.flatnonzero(weights["parameters"] != start["parameters"])
    assert changed.max() + 1 == learner.trained_size(training)


@every_network
@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize(("count", "steps", "seen"), [(0, 0, 0), (0, 2, 0), (1, 0, 1), (1, 2, 64)])
def test_tiny_sites(network, objective, count, steps, seen):
    learner = make_learner(network, 1, 2, labelled=objective == "supervised")
    training = ADAM.model_copy(update={"objective": objective, "steps": steps, "projection_norms": 2})
    trained = learner.train(learner.initial_weights(0), *rows(count, 1, 2), LocalTraining(training, seed=0))
    assert trained.seen == seen
    assert np.isfinite(trained.loss_sum)
    assert all(np.isfinite(array).all() for array in trained.weights.values())


@every_network
def test_a_rows_result_does_not_depend_on_its_neighbours(network):
    learner = make_learner(network, 40, 3)
    weights = learner.initial_weights(0)
    features, _ = rows(1700, 40, 3)
    for method in (learner.logits, learner.embed):
        whole = method(weights, features)
        np.testing.assert_allclose(whole[[0, 600, -1]], method(weights, features[[0, 600, -1]]), atol=1e-5)
        assert method(weights, features[:0]).shape == (0, whole.shape[1])


def test_strided_convolution_is_conv1d():
    layer = StridedConvolution(positions=7, channels=2, filters=4)
    sequence = torch.linspace(-1, 1, 70).view(5, 7, 2)
    padded = nn.functional.pad(sequence.transpose(1, 2), (0, 2))
    expected = nn.functional.conv1d(padded, layer.weight.view(4, 3, 2).transpose(1, 2), layer.bias, stride=3).relu()
    torch.testing.assert_close(layer(sequence.flatten(1)), expected.transpose(1, 2).flatten(1))


def test_fldid_has_the_published_layers():
    convolutions = (3 * 128 + 128) + 2 * 128 + (3 * 128 * 64 + 64) + 2 * 64
    lstms = 4 * 50 * (64 + 50 + 2) + 4 * 50 * (50 + 50 + 2)
    weights = make_learner(NetworkSettings(kind="cnn-lstm"), 59, 2).initial_weights(0)
    assert len(weights["parameters"]) == convolutions + lstms + (50 * 100 + 100) + (100 + 1)
    assert len(weights["means"]) == len(weights["variances"]) == 128 + 64


def test_three_relu_layers_have_two_dropouts():
    layers = [type(layer) for layer in build_network(NETWORKS["mlp"], 4, 2).encoder]
    assert layers == [nn.Linear, nn.ReLU, nn.Dropout] * 2 + [nn.Linear, nn.ReLU]


def test_own_network_of_the_wrong_shape_is_refused():
    with pytest.raises(FedidsError, match=r"shape \[2, 1\].*\[2, 3\]"):
        make_learner(lambda width, classes: nn.Linear(width, 1), 4, 3)


def test_own_network_that_onnx_cannot_express_is_refused():
    class Fourier(nn.Linear):
        def forward(self, features):
            return super().forward(torch.fft.fft(features).abs())

    learner = make_learner(Fourier, 4, 3)
    with pytest.raises(FedidsError, match=r"cannot be saved as ONNX.*fft"):
        learner.to_onnx(learner.initial_weights(0))
