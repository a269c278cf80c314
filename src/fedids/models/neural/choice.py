"""Which learner a network gets. PyTorch takes seconds to import, so only a run that needs it does."""

from fedids.errors import needs_extra
from fedids.models.neural.learner import Learner, NetworkFactory
from fedids.models.neural.mlp import MlpLearner
from fedids.models.neural.settings import NetworkSettings


def make_learner(
    network: NetworkSettings | NetworkFactory, width: int, classes: int, device: str = "cpu", *, labelled: bool = True
) -> Learner:
    """`labelled` says that all training will have labels.

    An MLP's first weights and its file come from NumPy on any device, so that all sites of a fleet agree on them.
    """
    mlp = network if isinstance(network, NetworkSettings) and network.kind == "mlp" else None
    if mlp and labelled and device == "cpu":
        return MlpLearner(mlp, width, classes)
    with needs_extra("train"):
        from fedids.models.neural.torch_learner import TorchLearner

    learner = TorchLearner(network, width, classes, device)
    return MlpLearner(mlp, width, classes, trainer=learner) if mlp else learner
