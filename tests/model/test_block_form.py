"""The step against DIB as the paper states it: three masked passes, by autograd."""

from dataclasses import replace

import pytest
import torch
from torch.nn.functional import binary_cross_entropy

from dib_model.batch import PADDING
from dib_model.collectives import Collectives
from dib_model.model import Model
from dib_model.settings import Settings
from dib_model.step import Stepper
from tests.model.cases import LAYOUT, random_batch


def textbook_dcn(net, x0):
    def whole(pieces, dim=0):
        return torch.cat(list(pieces), dim)

    x = x0
    for layer in net.cross:
        if hasattr(layer, "down"):
            w = whole(layer.down) @ whole(layer.up, 1)
        else:
            w = whole(whole(row, 1) for row in layer.weight)
        x = x0 * (x @ w + whole(layer.bias)) + x
    deep = net.tower((x0 if net.parallel else x) @ whole(net.deep) + net.deep_bias)[:, 0]
    return deep + x @ whole(net.out) if net.parallel else deep


def textbook_loss(model, table, batch):
    settings = model.settings
    fields = batch.ids.long().split(LAYOUT.widths, 1)
    used = [(ids != PADDING)[..., None] for ids in fields]
    x = torch.stack(
        [(table[i] * u).sum(1) / u.sum(1) for i, u in zip(fields, used, strict=True)], 1
    )
    z, r = (block.flatten(1) for block in x.split(list(model.method.blocks), 2))
    examined = model.attention.log_examination().exp()[0, batch.position]
    trust = model.attention.trust_logit().sigmoid()[batch.position]

    def entropy(liked):
        chance = examined * (trust + (1 - trust) * liked)
        return binary_cross_entropy(chance, batch.label, reduction="none")

    def given(z, r):
        logit = textbook_dcn(model.backbone, torch.cat([z, r], 1)) + model.base_logit
        return entropy(logit.sigmoid())

    cap = entropy(model.base_logit.sigmoid()).detach()
    return (
        (1 - settings.gamma) * given(z, 0 * r)
        - (settings.gamma - settings.alpha) * given(0 * z, r).minimum(cap)
        + settings.gamma * given(z, r)
        + settings.beta * z.square().sum(1)
    ).sum()


@pytest.mark.parametrize("structure", ["parallel", "stacked"])
@pytest.mark.parametrize("rank", [3, None])
@pytest.mark.parametrize(("layers", "z_share"), [(1, 0.5), (3, 0.7)])
def test_losses_and_gradients_equal_three_masked_passes(structure, rank, layers, z_share):
    shape = {"structure": structure, "cross_rank": rank, "cross_layers": layers, "z_share": z_share}
    shape |= {"method": "dib_published"}
    model = Model(Settings(dim=6, gamma=0.3, alpha=0.1, beta=0.05, **shape), LAYOUT).double()
    torch.manual_seed(0)
    for value in model.state_dict().values():
        value.normal_(std=0.25)
    model.table.weight[PADDING] = 0
    model.cached_rows = 16
    rows = random_batch(50)
    batch = replace(rows, label=rows.label.double())

    table = model.table.weight.clone().requires_grad_()
    loss = textbook_loss(model, table, batch)
    table_gradient, *dense = torch.autograd.grad(
        loss, [table, *model.parameters()], materialize_grads=True
    )

    stepper = Stepper(model, Collectives(), epoch_rows=50)
    touched, gradient = stepper.backward(batch)
    torch.testing.assert_close(stepper.terms @ loss.new_tensor([*stepper.weights.values()]), loss)
    torch.testing.assert_close([parameter.grad for parameter in model.parameters()], dense)
    assert touched.tolist() == table_gradient.any(1).nonzero().flatten().tolist()
    torch.testing.assert_close(gradient, table_gradient[touched])
