import subprocess
import sys

import numpy as np
import pytest
import torch
from pydantic import ValidationError
from torch.nn import functional
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from fedids.errors import FedidsError
from fedids.models.neural.family import make_learner
from fedids.models.neural.learner import LocalTraining
from fedids.models.neural.networks import build_network
from fedids.models.neural.objectives import views
from fedids.models.neural.settings import NetworkSettings, Training

MLP = NetworkSettings(hidden=(9, 7))
FEATURES = np.random.default_rng(0).normal(size=(50, 6)).astype(np.float32)
LABELS = np.arange(50) % 3


@pytest.mark.parametrize("network", [MLP, NetworkSettings(kind="light-cnn", hidden=(4, 8))])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"momentum": 0.9, "weight_decay": 0.1, "rate_decay": 0.5},
        {"proximal": 2},
        {"max_gradient": 0.05},
        {"optimizer": "adam", "weight_decay": 0.01, "proximal": 0.5},
    ],
)
def test_training_matches_a_plain_pytorch_loop(network, settings):
    training = Training(rate=0.1, batch=50, epochs=5, **settings)
    learner = make_learner(network, 6, 3)
    weights = learner.initial_weights(0)
    trained = learner.train(weights, FEATURES, LABELS, LocalTraining(training, seed=0, rate_scale=0.5))

    plain = build_network(network, 6, 3)
    start, labels = torch.tensor(weights["parameters"]), torch.tensor(LABELS)
    vector_to_parameters(start.clone(), plain.parameters())
    if training.optimizer == "adam":
        optimizer = torch.optim.Adam(plain.parameters(), weight_decay=training.weight_decay)
    else:
        optimizer = torch.optim.SGD(plain.parameters(), momentum=training.momentum, weight_decay=training.weight_decay)
    loss_sum = correct = 0
    for step in range(5):
        optimizer.param_groups[0]["lr"] = 0.05 / (1 + step * training.rate_decay)
        optimizer.zero_grad()
        logits = plain(torch.tensor(FEATURES))
        loss = functional.cross_entropy(logits, labels)
        (loss + training.proximal / 2 * (parameters_to_vector(plain.parameters()) - start).square().sum()).backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), training.max_gradient or np.inf)
        optimizer.step()
        loss_sum += 50 * loss.item()
        correct += (logits.argmax(1) == labels).sum().item()
    expected = parameters_to_vector(plain.parameters()).detach()
    np.testing.assert_allclose(trained.weights["parameters"], expected, atol=2e-5)
    assert (trained.loss_sum, trained.correct, trained.seen) == (pytest.approx(loss_sum, rel=1e-5), correct, 250)


def test_written_out_gradient_matches_autograd_under_dropout():
    settings = NetworkSettings(hidden=(9, 8, 7), dropout=0.3)
    learner = make_learner(settings, 6, 3)
    weights = learner.initial_weights(0)
    trained = learner.train(weights, FEATURES, LABELS, LocalTraining(Training(rate=1), seed=0))

    plain, random = build_network(settings, 6, 3), np.random.default_rng(0)
    vector_to_parameters(torch.tensor(weights["parameters"]), plain.parameters())
    order = random.permutation(50)
    values = torch.tensor(FEATURES[order])
    for layer in (*plain.encoder, plain.classifier):
        if isinstance(layer, torch.nn.Dropout):
            values = values * torch.tensor(random.random(values.shape, np.float32) >= 0.3) / 0.7
        else:
            values = layer(values)
    functional.cross_entropy(values, torch.tensor(LABELS[order])).backward()
    expected = parameters_to_vector(parameter.grad for parameter in plain.parameters())
    np.testing.assert_allclose(weights["parameters"] - trained.weights["parameters"], expected, atol=1e-6)


def test_the_mlp_trains_alike_in_numpy_and_in_pytorch():
    local = LocalTraining(Training(batch=16, epochs=50, momentum=0.5, max_gradient=0.1), seed=0)
    learners = [make_learner(MLP, 6, 3, labelled=labelled) for labelled in (True, False)]
    ours, torchs = (learner.train(learner.initial_weights(0), FEATURES, LABELS, local) for learner in learners)
    np.testing.assert_allclose(ours.weights["parameters"], torchs.weights["parameters"], atol=1e-5)
    assert (ours.seen, ours.loss_sum, ours.correct) == (torchs.seen, pytest.approx(torchs.loss_sum), torchs.correct)


def test_two_classes_give_the_binary_cross_entropy_of_a_sigmoid():
    learner = make_learner(NetworkSettings(kind="lstm", hidden=(4, 4)), 6, 2)
    weights, labels = learner.initial_weights(0), LABELS % 2
    zero, z = learner.logits(weights, FEATURES).T
    chance = 1 / (1 + np.exp(-z))
    expected = -(labels * np.log(chance) + (1 - labels) * np.log(1 - chance)).sum()
    assert not zero.any()
    assert learner.train(weights, FEATURES, labels, LocalTraining(Training(), seed=0)).loss_sum == pytest.approx(
        expected, rel=1e-5
    )


def test_batch_norm_statistics_are_the_sites_own_however_few_its_rows():
    learner = make_learner(lambda width, classes: torch.nn.BatchNorm1d(width), 6, 6)
    features = FEATURES / 100 + 5
    weights = learner.train(
        learner.initial_weights(0), features, LABELS, LocalTraining(Training(batch=48), seed=0)
    ).weights
    np.testing.assert_allclose(weights["means"], features.mean(axis=0), rtol=1e-6)
    np.testing.assert_allclose(weights["variances"], features.var(axis=0), rtol=0.2)


def rows_met(training, count, row_weights=None):
    """The batches of a round, as row numbers."""
    batches = []

    class Recorder(torch.nn.Linear):
        def forward(self, features):
            if self.training:
                batches.append(features[:, 0].int().tolist())
            return super().forward(features)

    learner = make_learner(Recorder, 1, 2)
    features, labels = np.arange(count, dtype=np.float32)[:, None], np.zeros(count, dtype=np.int64)
    learner.train(
        learner.initial_weights(0), features, labels, LocalTraining(training, seed=0, row_weights=row_weights)
    )
    return batches


def test_an_epoch_meets_every_row_once_in_a_new_order():
    batches = rows_met(Training(batch=1500, epochs=2), 5000)
    assert [len(batch) for batch in batches] == [1500, 1500, 1500, 500] * 2
    assert sorted(np.concatenate(batches[:4])) == sorted(np.concatenate(batches[4:])) == list(range(5000))
    assert batches[0] != batches[4]


def test_steps_draw_rows_by_their_weights():
    batches = rows_met(Training(batch=1000, steps=10), 4, np.array([0, 1, 3, 0]))
    assert [len(batch) for batch in batches] == [1000] * 10
    counts = np.bincount(np.concatenate(batches), minlength=4)
    assert counts.tolist() == [0, pytest.approx(2500, abs=150), pytest.approx(7500, abs=150), 0]


@pytest.mark.parametrize(("count", "made"), [(10, 10), (1000, 100)])
def test_the_inputs_of_rows_that_are_drawn_often_are_made_once(count, made):
    features, sizes = np.arange(count, dtype=np.float32)[:, None], []
    local = LocalTraining(Training(batch=25, steps=4), seed=0, inputs=lambda rows: sizes.append(len(rows)) or -rows)
    [rows] = local.blocks(count, np.random.default_rng(0))
    assert np.array_equal(list(local.batch_inputs(features, rows)), -features[rows].reshape(4, 25, 1))
    assert sum(sizes) == made


def test_noise_scales_are_redrawn_around_their_settings():
    torch.manual_seed(0)
    training = Training(weak_noise=0.1, strong_noise=1)
    scales = np.array([[view.std() for view in views(torch.ones(50, 40), training).chunk(2)] for _ in range(200)])
    np.testing.assert_allclose(scales.mean(axis=0), [0.1, 1], rtol=0.07)
    np.testing.assert_allclose(scales.std(axis=0), np.array([0.1, 1]) / 12**0.5, rtol=0.15)


@pytest.mark.parametrize("objective", ["contrastive", "consistency", "fixmatch", "uda"])
def test_unlabelled_objectives_lower_their_loss_and_ignore_labels(objective):
    learner = make_learner(MLP, 6, 3, labelled=False)
    training = Training(objective=objective, optimizer="adam", rate=0.01, epochs=40, confidence=0)
    weights = learner.initial_weights(0)
    first = learner.train(weights, FEATURES, LABELS[:0], LocalTraining(training, seed=0))
    assert learner.train(first.weights, FEATURES, LABELS[:0], LocalTraining(training, seed=0)).loss_sum < first.loss_sum


def test_the_callers_threads_and_generator_neither_matter_nor_change():
    learner = make_learner(NetworkSettings(kind="cnn", dropout=0.2), 6, 3)
    threads, results = torch.get_num_threads(), set()
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            state = torch.manual_seed(count).get_state()
            trained = learner.train(learner.initial_weights(0), FEATURES, LABELS, LocalTraining(Training(), seed=0))
            results.add(learner.logits(trained.weights, FEATURES).tobytes())
            assert torch.get_num_threads() == count
            assert torch.equal(torch.get_rng_state(), state)
            assert np.float32(1e-30) * np.float32(1e-10) > 0
    finally:
        torch.set_num_threads(threads)
    assert len(results) == 1


def test_training_imports_neither_the_compiler_nor_onnx():
    script = """
import sys
from fedids.models.neural.settings import NetworkSettings, Training
import numpy as np
from fedids.models.neural.family import make_learner
from fedids.models.neural.learner import LocalTraining
assert "torch" not in sys.modules
learner = make_learner(NetworkSettings(kind="light-cnn"), 2, 2)
for objective in ("supervised", "contrastive"):
    training = Training(objective=objective, optimizer="adam")
    learner.train(learner.initial_weights(0), np.eye(2, dtype="f4"), np.arange(2), LocalTraining(training, seed=0))
assert not {"torch._dynamo", "onnx", "sympy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_cuda_without_a_gpu_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(FedidsError, match="no CUDA GPU"):
        make_learner(MLP, 6, 3, "cuda")


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (NetworkSettings, {"kind": "cnn-lstm", "hidden": (8, 8)}, "needs 5 sizes"),
        (NetworkSettings, {"kind": "gru", "hidden": (8,)}, "at least 2 sizes"),
        (NetworkSettings, {"hidden": (0,)}, "greater than or equal to 1"),
        (Training, {"rate": float("nan")}, "finite"),
        (Training, {"objective": "contrastive", "batch": 10_000}, "at most 8192"),
        (Training, {"temprature": 1}, "temprature"),
    ],
)
def test_bad_settings_are_refused(model, settings, message):
    with pytest.raises(ValidationError, match=message):
        model(**settings)
