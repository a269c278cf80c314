"""The light CNN's size, and local training and scoring against the same work in plain PyTorch.

    python benchmarks/learning_speed.py

Each time is the least CPU time of several turns on one thread, with the two sides taking turns.
"""

import os
import time

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.flop_counter import FlopCounterMode

from fedids.models.neural.family import make_learner
from fedids.models.neural.learner import LocalTraining
from fedids.models.neural.objectives import projection_head
from fedids.models.neural.settings import NetworkSettings, Training

ROWS, WIDTH, CLASSES = 6907, 125, 5  # one CFedSSL-NID site on NSL-KDD
LIGHT_CNN = NetworkSettings(kind="light-cnn", dropout=0.1)
CONTRASTIVE = Training(objective="contrastive", optimizer="adam", rate=0.01, batch=1024)
SUPERVISED = Training(rate=0.05, momentum=0.9, batch=64)
FEATURES = np.random.default_rng(0).random((ROWS, WIDTH), dtype=np.float32)
LABELS = np.arange(ROWS) % CLASSES


def plain_light_cnn():
    first, second, size = LIGHT_CNN.sizes
    return nn.Sequential(
        nn.Unflatten(1, (1, WIDTH)),
        nn.ConstantPad1d((0, -WIDTH % 9), 0),
        nn.Conv1d(1, first, 3, stride=3),
        nn.ReLU(),
        nn.Conv1d(first, second, 3, stride=3),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(-(-WIDTH // 9) * second, size),
        nn.ReLU(),
        nn.Dropout(LIGHT_CNN.dropout),
        nn.Linear(size, CLASSES),
    )


def plain_contrastive_epoch():
    network = nn.Sequential(plain_light_cnn()[:-1], projection_head(LIGHT_CNN.sizes[-1], CONTRASTIVE))
    optimizer = torch.optim.Adam(network.parameters(), CONTRASTIVE.rate)
    for (batch,) in DataLoader(TensorDataset(torch.from_numpy(FEATURES)), CONTRASTIVE.batch, shuffle=True):
        scales = CONTRASTIVE.weak_noise, CONTRASTIVE.strong_noise
        views = torch.cat([batch + torch.randn_like(batch) * scale * (torch.rand(1) + 0.5) for scale in scales])
        z = functional.normalize(network(views))
        similarity = (z @ z.T / CONTRASTIVE.temperature).masked_fill(torch.eye(len(z), dtype=torch.bool), -torch.inf)
        optimizer.zero_grad()
        functional.cross_entropy(similarity, torch.arange(len(z)).roll(len(batch))).backward()
        optimizer.step()


def plain_mlp_epoch():
    first, second = NetworkSettings().sizes
    network = nn.Sequential(
        nn.Linear(WIDTH, first), nn.ReLU(), nn.Linear(first, second), nn.ReLU(), nn.Linear(second, CLASSES)
    )
    optimizer = torch.optim.SGD(network.parameters(), SUPERVISED.rate, SUPERVISED.momentum)
    rows = TensorDataset(torch.from_numpy(FEATURES), torch.from_numpy(LABELS))
    for batch, labels in DataLoader(rows, SUPERVISED.batch, shuffle=True):
        optimizer.zero_grad()
        functional.cross_entropy(network(batch), labels).backward()
        optimizer.step()


def our_epoch(network, training):
    learner = make_learner(network, WIDTH, CLASSES)
    weights = learner.initial_weights(0)
    return lambda: learner.train(weights, FEATURES, LABELS, LocalTraining(training, seed=0))


def race(name, plain, ours, calls=1):
    best_s = {plain: np.inf, ours: np.inf}
    for _ in range(5):
        for side in best_s:
            start = time.process_time()
            for _ in range(calls):
                side()
            best_s[side] = min(best_s[side], (time.process_time() - start) / calls)
    print(f"| {name} | {best_s[plain] * 1e3:.3g} | {best_s[ours] * 1e3:.3g} | {best_s[plain] / best_s[ours]:.1f} |")


def main():
    torch.set_num_threads(1)
    learner = make_learner(LIGHT_CNN, WIDTH, CLASSES)
    weights = learner.initial_weights(0)
    graph = learner.to_onnx(weights).SerializeToString()
    eager = plain_light_cnn().eval()
    assert sum(parameter.numel() for parameter in eager.parameters()) == len(weights["parameters"])
    with FlopCounterMode(display=False) as counter:
        eager(torch.zeros(1, WIDTH))
    print(f"Light CNN: {len(weights['parameters']):,} parameters, {counter.get_total_flops():,} FLOPs a row,", end=" ")
    print(f"{len(graph) / 1024:.1f} KiB as ONNX\n")

    print("| Work | Plain PyTorch, ms | fedids, ms | Ratio |\n|---|---|---|---|")
    race(f"Contrastive epoch, {ROWS:,} rows", plain_contrastive_epoch, our_epoch(LIGHT_CNN, CONTRASTIVE))
    race(f"MLP epoch, {ROWS:,} rows", plain_mlp_epoch, our_epoch(NetworkSettings(), SUPERVISED))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph, options)
    batch, feed = torch.from_numpy(FEATURES[:16]), {"features": FEATURES[:16]}
    with torch.inference_mode():
        race("Light CNN, scoring 16 rows", lambda: eager(batch), lambda: session.run(None, feed), calls=500)


if __name__ == "__main__":
    main()
