"""Each loss against its formula written out term by term, in double precision."""

import math

import pytest
import torch

from fedids.models.neural import objectives


def cosine(a, b):
    return a @ b / (a.norm() * b.norm())


def softmax(logits):
    return logits.exp() / logits.exp().sum()


def literal_nt_xent(views, temperature):
    terms = []
    for i, anchor in enumerate(views):
        partner = views[(i + len(views) // 2) % len(views)]
        others = sum((cosine(anchor, view) / temperature).exp() for k, view in enumerate(views) if k != i)
        terms.append(-((cosine(anchor, partner) / temperature).exp() / others).log())
    return sum(terms) / len(views)


def literal_consistency(weak, strong):
    return sum(((a - b) ** 2).mean() + 1 - cosine(a, b) for a, b in zip(weak, strong, strict=True)) / len(weak)


def literal_fixmatch(weak, strong, confidence):
    certain = [(a, b) for a, b in zip(weak.detach(), strong, strict=True) if softmax(a).max() >= confidence]
    assert 0 < len(certain) < len(weak)
    return sum(-softmax(b)[a.argmax()].log() for a, b in certain) / len(weak)


def literal_uda(weak, strong, confidence, sharpening):
    certain = [(a, b) for a, b in zip(weak.detach(), strong, strict=True) if softmax(a).max() >= confidence]
    assert 0 < len(certain) < len(weak)
    total = 0
    for a, b in certain:
        target = softmax(a) ** (1 / sharpening)
        target = target / target.sum()
        total += (target * (target / softmax(b)).log()).sum()
    return total / len(weak)


def assert_same(fast, literal, rows):
    views = 2 * torch.randn(2 * rows, 4, generator=torch.Generator().manual_seed(rows))
    results = []
    for loss, inputs in [(fast, views.clone()), (literal, views.double())]:
        value = loss(inputs.requires_grad_())
        (3 * value).backward()
        results.append((value.detach().float(), inputs.grad.float()))
    torch.testing.assert_close(*results, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("temperature", [0.02, 0.5, 1])
@pytest.mark.parametrize("rows", [1, 2, 4, 11])
def test_nt_xent(rows, temperature, monkeypatch):
    monkeypatch.setattr(objectives, "CPU_STRIP", 8)
    assert_same(lambda z: objectives.nt_xent(z, temperature), lambda z: literal_nt_xent(z, temperature), rows)


def test_nt_xent_by_hand():
    # Each view matches its partner and is orthogonal to the two others.
    assert objectives.nt_xent(torch.eye(2).repeat(2, 1), 0.5).item() == pytest.approx(
        math.log(1 + 2 / math.e**2), abs=1e-6
    )


def test_nt_xent_is_finite_for_equal_views_at_the_lowest_temperature():
    views = torch.ones(2048, 4, requires_grad=True)
    loss = objectives.nt_xent(views, 0.02)
    loss.backward()
    assert loss.item() == pytest.approx(math.log(2047), rel=1e-4)
    assert views.grad.isfinite().all()


@pytest.mark.parametrize(
    ("fast", "literal", "settings"),
    [
        (objectives.consistency, literal_consistency, ()),
        (objectives.fixmatch, literal_fixmatch, (0.7,)),
        (objectives.uda, literal_uda, (0.7, 0.4)),
    ],
)
def test_two_view_losses(fast, literal, settings):
    assert_same(lambda z: fast(*z.chunk(2), *settings), lambda z: literal(*z.chunk(2), *settings), 16)
