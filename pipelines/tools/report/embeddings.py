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
class Inside:
    model: Model
    encoder: Encoder
    items: pd.DataFrame  # a sample of those in the vocabulary: `clicks` and table `row`
    rows: pd.DataFrame  # a sample of the day's: `_seen` and `uniform`
    ids: np.ndarray  # theirs, [rows, slots]

    @cached_property
    def parts(self) -> dict[str, torch.Tensor]:
        """The items' embeddings: what learns from the clicks, and for DIB the rest."""
        whole, z = self.model.table.weight[self.items.row.tolist()], self.z_dims
        return {"z": whole[:, :z]} | ({"r": whole[:, z:]} if z < self.model.dim else {})

    @property
    def z_dims(self) -> int:
        model = self.model
        return sum(model.block_dims(served_only=True)[: -1 if model.ranker else None])

    @cached_property
    def codes(self) -> pd.DataFrame:
        """Each field's value in the sampled rows. Of a list, the first counts."""
        return pd.DataFrame(self.encoder.codes(self.ids), columns=self.encoder.names())


def look_inside(subject: Subject) -> Inside | None:
    key, warehouse = subject.model, subject.warehouse
    if not key or key not in stored_models(warehouse.root):
        return None
    count = total_rows(subject.ledger.records["features"], [subject.day])
    if not count or lost_fields(subject.config, key):
        return None
    encoder = load_encoder(folder := key.folder(warehouse.root))
    stats = subject.daily("item_stats").orderBy(F.xxhash64("item_id")).limit(SAMPLE_ITEMS)
    items, number = stats.select("item_id", "clicks").toArrow(), encoder.entities.index(ITEM_ID)
    rows = encoder.ids(items.select(["item_id"]))[:, sum(encoder.widths[:number])]
    known = items.to_pandas().assign(row=rows)
    known = known[known.row >= encoder.layout.offsets[number] + RESERVED_ROWS]

    features = with_row_location(warehouse.read("features"), on_days([subject.day]))
    drawn = features.where(lot("report") < SAMPLE_ROWS / count).select(
        *event_columns(features), *ROW_LOCATION
    )
    drawn = subject.with_seen(drawn).withColumnRenamed("seen", "_seen")  # a field may be so named
    sample = encoded(drawn, ["_seen", "uniform"], folder).toArrow()
    ids = unpacked(sample["_ids"].to_pylist(), sum(encoder.widths))
    return Inside(load_model(folder), encoder, known, sample.drop("_ids").to_pandas(), ids)


def tsne(inside: Inside) -> Section | None:
    parts = {name: part[:MAPPED_ITEMS].numpy() for name, part in inside.parts.items()}
    if len(parts) < 2 or (count := len(parts["z"])) < FEWEST_ITEMS:
        return None
    figure, each = panels(2, 3.4)
    jobs = {
        "z": "learns from clicks",
        "r": "copies the ranker" if inside.model.ranker else "is not served",
    }
    rank = inside.items.clicks[:MAPPED_ITEMS].rank(pct=True)
    for axes, (name, part) in zip(each, parts.items(), strict=True):
        places = TSNE(perplexity=min(30, count / 4), init="random", random_state=0).fit_transform(
            part
        )
        dots = axes.scatter(
            places[:, 0], places[:, 1], c=rank, s=14, cmap="viridis", vmin=0, vmax=1
        )
        axes.set(xticks=[], yticks=[], title=f"{name}, which {jobs[name]}")
    as_percent(figure.colorbar(dots, ax=each, label="percentile of clicks").ax.yaxis)
    text = (
        f"A t-SNE of {count} items' embeddings. Where like colours gather, that part knows which "
        "items are clicked most, for their quality or for their exposure."
    )
    if (size := np.linalg.norm(parts["r"]) / np.linalg.norm(parts["z"])) < 0.1:
        text += (
            f" t-SNE hides scale: r is only {size:.1%} the size of z, so it carries little here."
        )
    return Section("The unbiased part z and the biased part r", text, figure)


def norms(inside: Inside) -> Section | None:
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
    """The share of variance between the groups, less what chance would give (Kelley's ε²)."""
    within = (values - values.groupby(groups).transform("mean")).pow(2).sum()
    freedom = len(values) - groups.nunique()
    return max(1 - within / freedom / values.var(), 0) if freedom > len(values) / 10 else 0.0


def through_r(inside: Inside) -> pd.Series:
    """How far each field's r moves the ranker's copy, or else the logit, to first order."""
    model = inside.model
    blocks = [block.requires_grad_() for block in model.blocks(torch.from_numpy(inside.ids[:2000]))]
    if model.ranker:
        logit = model.ranker.parts(model.ranker.vectors(blocks[-1]))
    else:
        logit = model.backbone(blocks, [tuple(range(len(blocks)))])
    (slope,) = torch.autograd.grad(logit.sum(), blocks[-1])
    moved = (slope * (blocks[-1] - blocks[-1].mean(0))).sum(2).std(0)
    return pd.Series(moved.detach().numpy(), inside.encoder.names())


def biased_fields(inside: Inside) -> Section | None:
    ranked = inside.rows[~inside.rows.uniform]
    has_positions = ranked["_seen"].nunique() > 1
    has_r = inside.z_dims < inside.model.dim and len(inside.rows) > 1
    if not (has_positions or has_r):
        return None
    figure, each = panels(has_positions + has_r, 3.1)
    text = []
    if has_positions:
        shares = inside.codes.loc[ranked.index].apply(
            lambda codes: explained(ranked["_seen"], codes)
        )
        ranked_bars(each[0], shares, "Share of examination that it explains")
        as_percent(each[0].xaxis)
        text.append(
            "A field that tells where a row is shown lets a plain model learn the position."
        )
    if has_r and (ranker := inside.model.ranker):
        ranked_bars(each[-1], through_r(inside), "Its effect on the copy of the logging ranker")
        personal, _, of_item = ranker.weights.tolist()
        text.append(
            f"The clicks give the ranker's personal matches a weight of {personal:.2f} in the "
            f"score, and its liking for an item {of_item:.2f}. Near zero, a part is ignored."
        )
    elif has_r:
        ranked_bars(each[-1], through_r(inside), "Its effect on the logit through r")
        text.append("What goes through r is left out of the score.")
    for axes in each:  # so that next to nothing looks it
        axes.set_xlim(0, max(axes.get_xlim()[1], 0.02))
    return Section("Which fields carry the bias", " ".join(text), figure)


def habits(inside: Inside) -> Section | None:
    """What the model learned about how people look, besides the curve."""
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


def unknown_values(inside: Inside) -> Figure | None:
    codes = inside.codes
    kinds = {"Null, of the day's rows": NULL, "Too new or rare for the model": UNSEEN}
    shares = {title: (codes == code).mean() for title, code in kinds.items()}
    if not (shares := {title: own[own > 0] for title, own in shares.items() if own.max() > 0}):
        return None
    most = min(max(map(len, shares.values())), 10)
    figure, each = panels(len(shares), 0.7 + 0.22 * most)
    for axes, (title, own) in zip(each, shares.items(), strict=True):
        ranked_bars(axes, own, title, most)
        as_percent(axes.xaxis)
    return figure
