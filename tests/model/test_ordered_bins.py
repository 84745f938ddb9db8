import numpy as np
import torch

from dib_model.batch import ITEM_ID, OTHER, RESERVED_ROWS, Layout
from dib_model.embedding import EmbeddingTable
from dib_model.ordered_bins import CURVE_SPREADS, OWN_VARIANCE, OrderedBins

BINS = (5, 9)
SIZES = (BINS[0] + RESERVED_ROWS, 7, BINS[1] + RESERVED_ROWS)
LAYOUT = Layout(SIZES, (1, 1, 1), (OTHER, ITEM_ID, OTHER), numeric=(0, 2))


def covariance(bins):
    angles = np.pi * (np.arange(bins) + 0.5) / bins
    waves = (spread * np.cos(n * angles) for n, spread in enumerate(CURVE_SPREADS))
    return OWN_VARIANCE * np.eye(bins) + sum(np.outer(wave, wave) for wave in waves)


def test_each_fields_bins_get_the_covariance_times_their_gradient_and_other_rows_their_own():
    length, rng = LAYOUT.offsets[-1], np.random.default_rng(0)
    touched = np.sort(rng.choice(np.arange(1, length), 15, replace=False))
    gradient = np.zeros((length, 3), np.float32)
    gradient[touched] = rng.normal(size=(15, 3))
    expected = gradient.copy()
    for field, bins in zip(LAYOUT.numeric, BINS, strict=True):
        rows = slice(LAYOUT.offsets[field] + RESERVED_ROWS, LAYOUT.offsets[field + 1])
        expected[rows] = covariance(bins) @ gradient[rows]

    ordered = OrderedBins(EmbeddingTable(LAYOUT, torch.zeros(length, 3)))
    others, of_bins = ordered.split(torch.tensor(touched), torch.tensor(gradient[touched]))
    found = np.zeros_like(gradient)
    found[touched] += others.numpy()
    found[ordered.own_rows] += of_bins.numpy()
    np.testing.assert_allclose(found, expected, atol=1e-5)
