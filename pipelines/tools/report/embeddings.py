"""Sections on what the model's embeddings hold, and on where the log's bias lies."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from pyspark.sql import functions as F
from sklearn.manifold import TSNE

from dib_model.attention import NEVER
from dib_model.batch import ITEM_ID, NULL, RESERVED_ROWS, UNSEEN
from dib_model.model import Model
from dib_serving.encoder import Encoder
from pipelines.engine.ledger import total_rows
from pipelines.engine.serving import stored_models
from pipelines.io.frames import on_days
from pipelines.io.names import event_columns
from pipelines.stages.ingest.events import lot
from pipelines.stages.train.field_reader import ROW_LOCATION, with_row_location
from pipelines.stages.train.registry import lost_fields
from pipelines.stages.train.shards import encoded, unpacked
from pipelines.stages.train.store import load_encoder, load_model
from pipelines.tools.report.section import Section, as_percent, panels, ranked_bars
from pipelines.tools.report.subject import Subject

SAMPLE_ROWS, SAMPLE_ITEMS, MAPPED_ITEMS, FEWEST_ITEMS = 10_000, 5000, 400, 10


@dataclass(frozen=True)
class ModelSample:
    """A loaded model, with samples of the items and of the day's rows on which to inspect it."""

    model: Model
    encoder: Encoder
    items: pd.DataFrame  # sampled items of the vocabulary, with `clicks` and embedding `row`
    rows: pd.DataFrame  # a sample of the day's rows, with examination as `_seen`, and `uniform`
    ids: np.ndarray  # the encoded ids of those rows, [rows, slots]

    @cached_property
    def parts(self) -> dict[str, torch.Tensor]:
        """Return the sampled items' embeddings by part.

        `z` is the part that learns from the clicks. `r` is the rest, if the model has any, as DIB
        does.
        """
        embeddings, z = self.model.table.weight[self.items.row.tolist()], self.z_dims
        return {"z": embeddings[:, :z]} | ({"r": embeddings[:, self.r_dims]} if self.r_dims else {})

    @property
    def z_dims(self) -> int:
        """Return how many of an embedding's leading dimensions belong to `z`."""
        method = self.model.method
        return sum(method.blocks[: len(method.passes[0]) if method.has_light_terms else None])

    @property
    def r_dims(self) -> range:
        """Return the dimensions that belong to `r`. The outcomes' heads have their own."""
        model = self.model
        if model.ranker:
            return range(model.dim - model.ranker.dim, model.dim)
        return range(self.z_dims, sum(model.method.blocks))

    @cached_property
    def codes(self) -> pd.DataFrame:
        """Return each field's encoded value in the sampled rows. For a list, the first counts."""
        return pd.DataFrame(self.encoder.codes(self.ids), columns=self.encoder.names())


def load_model_sample(subject: Subject) -> ModelSample | None:
    """Load the day's model, and sample items and rows for the sections that inspect it.

    Return None if there is no stored model, if the day has no features, or if the model uses a
    field that the config no longer has.
    """
    key, warehouse = subject.model, subject.warehouse
    if not key or key not in stored_models(warehouse.root):
        return None
    count = total_rows(subject.ledger.records["features"], [subject.day])
    if not count or lost_fields(subject.config, key):
        return None
    encoder = load_encoder(folder := key.folder(warehouse.root))
    stats = subject.daily("item_stats").orderBy(F.xxhash64("item_id")).limit(SAMPLE_ITEMS)
    items, item_field = stats.select("item_id", "clicks").toArrow(), encoder.entities.index(ITEM_ID)
    rows = encoder.ids(items.select(["item_id"]))[:, sum(encoder.widths[:item_field])]
    known_items = items.to_pandas().assign(row=rows)
    known_items = known_items[known_items.row >= encoder.layout.offsets[item_field] + RESERVED_ROWS]

    features = with_row_location(
        warehouse.read_days("features", [subject.day]), on_days([subject.day])
    )
    drawn = features.where(lot("report") < SAMPLE_ROWS / count).select(
        *event_columns(features), *ROW_LOCATION
    )
    # The column is renamed because a field of the model may also be called `seen`.
    drawn = subject.with_seen(drawn).withColumnRenamed("seen", "_seen")
    sample = encoded(drawn, ["_seen", "uniform"], folder).toArrow()
    ids = unpacked(sample["_ids"].to_pylist(), sum(encoder.widths))
    return ModelSample(
        load_model(folder), encoder, known_items, sample.drop("_ids").to_pandas(), ids
    )


def tsne(inside: ModelSample) -> Section | None:
    """Return the section that maps the items' `z` and `r` with t-SNE, coloured by clicks.

    Return None if the model has no `r`, or if there are too few items.
    """
    parts = {name: part[:MAPPED_ITEMS].numpy() for name, part in inside.parts.items()}
    if len(parts) < 2 or (count := len(parts["z"])) < FEWEST_ITEMS:
        return None
    figure, all_axes = panels(2, 3.4)
    roles = {
        "z": "learns from clicks",
        "r": "copies the ranker" if inside.model.ranker else "is not served",
    }
    rank = inside.items.clicks[:MAPPED_ITEMS].rank(pct=True)
    for axes, (name, part) in zip(all_axes, parts.items(), strict=True):
        points = TSNE(perplexity=min(30, count / 4), init="random", random_state=0).fit_transform(
            part
        )
        dots = axes.scatter(
            points[:, 0], points[:, 1], c=rank, s=14, cmap="viridis", vmin=0, vmax=1
        )
        axes.set(xticks=[], yticks=[], title=f"{name}, which {roles[name]}")
    as_percent(figure.colorbar(dots, ax=all_axes, label="percentile of clicks").ax.yaxis)
    text = (
        f"A t-SNE of {count} items' embeddings. Where like colours gather, that part knows which "
        "items are clicked most, for their quality or for their exposure."
    )
    if (size := np.linalg.norm(parts["r"]) / np.linalg.norm(parts["z"])) < 0.1:
        text += (
            f" t-SNE hides scale: r is only {size:.1%} the size of z, so it carries little here."
        )
    return Section("The unbiased part z and the biased part r", text, figure)


def norms(inside: ModelSample) -> Section | None:
    """Return the section that plots the mean norm of the items' embeddings by their popularity."""
    if len(inside.items) < FEWEST_ITEMS or not inside.model.method.learns:
        return None
    figure, (axes,) = panels(1, 2.6)
    tenth = np.ceil(inside.items.clicks.rank(ascending=False, method="first", pct=True) * 10)
    for name, part in inside.parts.items():
        axes.plot(
            pd.Series(part.norm(dim=1).numpy()).groupby(tenth.to_numpy()).mean(), "o-", label=name
        )
    axes.set(xlabel="tenth of the items, most clicked first", ylabel="mean norm", ylim=(0, None))
    axes.set_xticks(range(1, 11))
    axes.legend()
    text = (
        "Training pulls rare items towards zero, so a popular item can move its score further. A "
        "steep fall in z means that the tail is ranked mostly by its other fields."
    )
    return Section("Embedding norm by popularity", text, figure)


def explained(values: pd.Series, groups: pd.Series) -> float:
    """Return the share of the variance of `values` that `groups` explain beyond chance.

    This is Kelley's ε². It is 0 if nearly every value has a group of its own.
    """
    within = (values - values.groupby(groups).transform("mean")).pow(2).sum()
    freedom = len(values) - groups.nunique()
    return max(1 - within / freedom / values.var(), 0) if freedom > len(values) / 10 else 0.0


def effect_through_r(inside: ModelSample) -> pd.Series:
    """Return for each field how much its `r` moves the model's output, to first order.

    The output is that of the ranker's copy if the model has one, and otherwise the logit. The
    effect is a standard deviation over the sampled rows.
    """
    model = inside.model
    blocks = [block.requires_grad_() for block in model.blocks(torch.from_numpy(inside.ids[:2000]))]
    if model.ranker:
        logit = model.ranker.parts(model.ranker.vectors(blocks[-1]))
    else:
        blocks = blocks[: len(model.method.blocks)]
        logit = model.backbone(blocks, [tuple(range(len(blocks)))])
    (slope,) = torch.autograd.grad(logit.sum(), blocks[-1])
    moved = (slope * (blocks[-1] - blocks[-1].mean(0))).sum(2).std(0)
    return pd.Series(moved.detach().numpy(), inside.encoder.names())


def biased_fields(inside: ModelSample) -> Section | None:
    """Return the section on which fields reveal a row's position, and which act through `r`."""
    ranked = inside.rows[~inside.rows.uniform]
    has_positions = ranked["_seen"].nunique() > 1
    has_r = bool(inside.r_dims) and len(inside.rows) > 1
    if not (has_positions or has_r):
        return None
    figure, all_axes = panels(has_positions + has_r, 3.1)
    text = []
    if has_positions:
        shares = inside.codes.loc[ranked.index].apply(
            lambda codes: explained(ranked["_seen"], codes)
        )
        ranked_bars(all_axes[0], shares, "Share of examination that it explains")
        as_percent(all_axes[0].xaxis)
        text.append(
            "A field that tells where a row is shown lets a plain model learn the position."
        )
    if has_r and (ranker := inside.model.ranker):
        ranked_bars(
            all_axes[-1], effect_through_r(inside), "Its effect on the copy of the logging ranker"
        )
        personal, _, of_item = ranker.weights.tolist()
        text.append(
            f"The clicks give the ranker's personal matches a weight of {personal:.2f} in the "
            f"score, and its liking for an item {of_item:.2f}. Near zero, a part is ignored."
        )
    elif has_r:
        ranked_bars(all_axes[-1], effect_through_r(inside), "Its effect on the logit through r")
        text.append("What goes through r is left out of the score.")
    for axes in all_axes:  # a minimum scale keeps tiny effects from filling the chart
        axes.set_xlim(0, max(axes.get_xlim()[1], 0.02))
    return Section("Which fields carry the bias", " ".join(text), figure)


def trust_and_leaving(inside: ModelSample) -> Section | None:
    """Return the section on what the model learned about trust and leaving after a click."""
    if not (attention := inside.model.attention) or not len(inside.encoder.positions):
        return None
    first, trust = inside.encoder.positions[0], attention.trust_logit().sigmoid()[1].item()
    if attention.usual_trust == NEVER:  # a pairwise method, or a model of format 4
        return None
    text = f"{trust:.1%} of the looks at position {first} end in a click whatever is shown there."
    if attention.after_click.any():
        leaving = attention.leaving()[attention.after_click.any(1)].mean().item()
        text += f" After a click, {leaving:.0%} of people stop reading."
    return Section("How people look", f"{text} The score leaves this out.")


def unknown_values(inside: ModelSample) -> Figure | None:
    """Chart the fields that are most often null or unseen in the day's rows, if any ever are."""
    codes = inside.codes
    kinds = {"Null, of the day's rows": NULL, "Too new or rare for the model": UNSEEN}
    shares = {title: (codes == code).mean() for title, code in kinds.items()}
    if not (
        shares := {
            title: by_field[by_field > 0]
            for title, by_field in shares.items()
            if by_field.max() > 0
        }
    ):
        return None
    bar_count = min(max(map(len, shares.values())), 10)
    figure, all_axes = panels(len(shares), 0.7 + 0.22 * bar_count)
    for axes, (title, by_field) in zip(all_axes, shares.items(), strict=True):
        ranked_bars(axes, by_field, title, bar_count)
        as_percent(axes.xaxis)
    return figure
