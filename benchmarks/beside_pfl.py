"""Federated training beside Apple's pfl: the same MLP, start, rows, batches, optimiser and rounds, and no privacy.

Both sides are timed from each site's rows in memory to trained weights. fedids's time also holds what pfl is spared:
starting a worker, the profile, encoding, a checkpoint a round, and its messages.
"""

import itertools
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from loky import cpu_count
from measure import timed
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.data import FederatedDataset
from pfl.data.dataset import Dataset
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel
from torch import nn

from fedids import Recipe
from fedids.data.site_data import derive_seed
from fedids.data.sources import Sources
from fedids.features.rows import Rows
from fedids.simulation.partition import load_partition
from fedids.simulation.run import Simulation
from fedids.training.folder import RunFolder


class Mlp(nn.Sequential):
    def loss(self, features, labels):
        return nn.functional.cross_entropy(self(features), labels)

    def metrics(self, features, labels):
        raise NotImplementedError("pfl asks for this method, and evaluation is switched off")


def with_pfl(recipe, sites, classes, first_weights):
    sizes = [sites[0][0].shape[1], *recipe.network.sizes]
    layers = [layer for pair in itertools.pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())]
    network = Mlp(*layers, nn.Linear(sizes[-1], classes))
    nn.utils.vector_to_parameters(torch.tensor(first_weights), network.parameters())
    local = partial(torch.optim.SGD, momentum=recipe.training.momentum, fused=True)
    model = PyTorchModel(network, local, torch.optim.SGD(network.parameters(), lr=1))
    model.evaluate = lambda *_: Metrics()

    torch.manual_seed(recipe.seed)

    def shuffled(site):
        order = torch.randperm(len(sites[site][1]))
        return Dataset(tuple(tensor[order] for tensor in sites[site]))

    data = FederatedDataset(shuffled, itertools.cycle(range(len(sites))).__next__)
    FederatedAveraging().run(
        NNAlgorithmParams(recipe.rounds, 10**6, train_cohort_size=len(sites), val_cohort_size=0),
        SimulatedBackend(data, None, postprocessors=[WeightByDatapoints()]),
        model,
        NNTrainHyperParams(
            local_num_epochs=1, local_learning_rate=recipe.training.rate, local_batch_size=recipe.training.batch
        ),
        NNEvalHyperParams(None),
        send_metrics_to_platform=False,
    )
    return network


def race(count):
    """Each side's costs. pfl has one process, which gets one thread and then one for each core."""
    recipe = Recipe.load("fedavg").with_settings({"data.sites": count, "privacy": "none", "data.validation": 0})
    partition = load_partition(Sources("rt-iot2022"), recipe)

    def with_fedids():
        with tempfile.TemporaryDirectory() as scratch:
            return Simulation(recipe, partition).run(RunFolder(Path(scratch)))

    finished, first = timed(with_fedids)
    setup, encoder = finished.setup, finished.setup.encoder(finished.state)
    sites = [
        (torch.tensor(encoder.encode(data.training)), torch.tensor(data.training.labels).long())
        for data in partition.sites.values()
    ]
    first_weights = setup.family.learner.initial_weights(derive_seed(recipe.seed, "weights"))["parameters"]
    theirs = []
    for threads in (1, cpu_count()):
        torch.set_num_threads(threads)
        network, cost = timed(lambda: with_pfl(recipe, sites, len(partition.schema.classes), first_weights))
        theirs.append(cost)

    test = Rows.from_frame(partition.test.collect(), partition.schema)
    features = encoder.encode(test)
    logits = setup.family.logits(finished.state, features), network(torch.tensor(features)).detach().numpy()
    accuracies = [np.mean(scores.argmax(axis=1) == test.labels) for scores in logits]
    assert np.ptp(accuracies) < 0.005, f"The two sides did not learn alike: {accuracies}"
    return [first, timed(with_fedids)[1]], theirs
