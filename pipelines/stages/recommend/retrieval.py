"""Find each user's likely best items in a large catalogue, without scoring them all.

A model's scores are not inner products, but the matrix of users by items is close to one of low
rank. So some anchor users are scored with every item, which gives each item a vector. Any other
user is scored with some anchor items, which gives that user a vector (a CUR decomposition, as in
Yadav et al., 2022). Faiss then finds the items with the greatest inner products.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, cast

import faiss
import numpy as np
import torch
from faiss.contrib.ivf_tools import add_preassigned
from safetensors.torch import load, save
from torch import Tensor

DIM = 64
SAMPLED_ITEMS, GOOD_ANCHORS, RANDOM_ANCHORS = 8192, 256, 128
USERS_AT_ONCE = 8
# Gives the values [users, items] by which users, as ids, rank the items that have these indexes.
Values = Callable[[Tensor, Tensor | slice], Tensor]


@dataclass(frozen=True)
class Retriever:
    index: faiss.IndexIVFFlat  # the items' vectors, in cells of similar ones
    anchors: Tensor  # the indexes of the anchor items
    projection: Tensor  # [anchors, dim], from a user's values of the anchors to their vector
    effort: int = 1  # the number of cells that are searched, and of items found, grow with this

    @classmethod
    def fitted(cls, values: Values, users: Tensor, item_count: int) -> Self:
        """Index all items by what the anchor `users` think of them."""
        sample = torch.randperm(item_count, generator=torch.Generator().manual_seed(0))
        sample, groups = sample[:SAMPLED_ITEMS], users.split(USERS_AT_ONCE)
        sampled = torch.cat([values(group, sample) for group in groups])
        # Only the top of a list matters, so most anchors are items that someone ranks highly.
        nearness_to_top = (sampled - sampled.amax(1, keepdim=True)).amax(0)
        good = nearness_to_top.argsort(descending=True, stable=True)[:GOOD_ANCHORS]
        places = torch.cat([good, torch.arange(len(sample))[:RANDOM_ANCHORS]]).unique()
        level = sampled[:, places].mean(1, keepdim=True)  # a user's level changes no ranking
        left, strengths, right = torch.linalg.svd(sampled[:, places] - level, full_matrices=False)
        projection = (right[:DIM].T * strengths[:DIM] / (strengths[:DIM] ** 2 + 1e-6)).contiguous()

        vectors = torch.zeros(item_count, projection.shape[1])
        for rows in torch.arange(len(users)).split(USERS_AT_ONCE):
            vectors.addmm_((values(users[rows], slice(None)) - level[rows]).T, left[rows, :DIM])
        return cls(index_of(vectors), sample[places], projection)

    @property
    def is_exhaustive(self) -> bool:
        """Whether a search with this `effort` would be no faster than scoring every item."""
        return self.effort * 4 > self.index.nlist

    @property
    def spare_items(self) -> int:
        """How many more items are found than are asked for, since the vectors' order is rough."""
        return 32 * self.effort

    def shortlists(self, values: Values, users: Tensor, count: int) -> Tensor:
        """Return the indexes of at least `count` distinct items for each user, in ascending
        order."""
        of_anchors = values(users, self.anchors)
        vectors = ((of_anchors - of_anchors.mean(1, keepdim=True)) @ self.projection).numpy()
        count, cells = min(count + self.spare_items, self.index.ntotal), 4 * self.effort
        while True:
            self.index.nprobe = cells
            items = torch.from_numpy(self.index.search(vectors, count)[1])
            if items.min() >= 0 or cells >= self.index.nlist:
                # An item is -1 only if the scores are not numbers, which the audit then reports.
                return items.clamp(min=0).sort().values
            cells *= 4  # someone's cells held too few items

    def dumps(self) -> bytes:
        index = torch.from_numpy(faiss.serialize_index(self.index))
        return save(vars(self) | {"index": index, "effort": torch.tensor(self.effort)})

    @classmethod
    def loads(cls, content: bytes) -> Self:
        parts = load(content)
        index = cast(faiss.IndexIVFFlat, faiss.deserialize_index(parts["index"].numpy()))
        return cls(index, parts["anchors"], parts["projection"], int(parts["effort"]))


def index_of(vectors: Tensor) -> faiss.IndexIVFFlat:
    """Put the vectors in cells by distance, to be searched by inner product.

    Faiss would assign them by inner product too, which crowds them into the cells of long centres.
    """
    points, (count, dim) = vectors.numpy(), vectors.shape
    cells = faiss.Kmeans(
        dim, math.isqrt(count), niter=10, min_points_per_centroid=1, max_points_per_centroid=64
    )
    cells.train(points)
    centres = faiss.IndexFlatIP(dim)
    centres.add(np.asarray(cells.centroids))
    index = faiss.IndexIVFFlat(centres, dim, centres.ntotal, faiss.METRIC_INNER_PRODUCT)
    add_preassigned(index, points, cells.assign(points)[1])
    return index
