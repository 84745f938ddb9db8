"""`dib report`, which puts the sections in order and writes one self-contained HTML file."""

from collections.abc import Iterator
from datetime import date

import jinja2
import matplotlib

from pipelines.config import Config
from pipelines.runtime import s3, storage
from pipelines.runtime.console import activity
from pipelines.runtime.days import stretches
from pipelines.runtime.errors import DibError
from pipelines.state import open_models
from pipelines.tools.report import embeddings, exposure, quality, training
from pipelines.tools.report.bias import bias
from pipelines.tools.report.data_quality import data_quality
from pipelines.tools.report.findings import answer
from pipelines.tools.report.section import STYLE, Section
from pipelines.tools.report.subject import Subject

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("pipelines.tools.report", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
)


def sections(subject: Subject) -> Iterator[Section | None]:
    """Yield the page's sections in order, with None for a section that has no data."""
    yield quality.comparison(subject)
    yield exposure.examination(subject)
    yield exposure.long_tail(subject)
    yield quality.gains(subject)
    yield quality.calibration(subject)
    yield training.loss_terms(subject)
    yield training.validation_against_uniform(subject)
    if inside := embeddings.load_model_sample(subject):
        yield embeddings.trust_and_leaving(inside)
        yield embeddings.tsne(inside)
        yield embeddings.norms(inside)
        yield embeddings.biased_fields(inside)
    yield exposure.dial(subject)
    yield training.tuning(subject)
    yield quality.over_days(subject)
    yield data_quality(subject, embeddings.unknown_values(inside) if inside else None)


def write_report(config: Config, day: date, out: str | None = None) -> str:
    """Write the day's report to `out`, or else to the warehouse, and return its path.

    It only reads what earlier runs stored, and refuses a day that has no scores or comparisons.
    """
    if out and not out.lower().endswith((".html", ".htm")):
        raise DibError("--out must end in .html")
    s3.connect(config.spark, [out or ""])
    with activity(f"Reporting on {day}"), matplotlib.rc_context(STYLE):
        subject = Subject(config, open_models(config), day)
        if not subject.model and subject.comparisons.empty:
            scored = subject.ledger.records["score"]
            hint = f"; there are scores for {stretches(scored)}" if scored else ""
            raise DibError(f"{day} has no results; run `dib run` or `dib compare` first{hint}")
        page = TEMPLATES.get_template("page.html").render(
            subject=subject,
            bias=list(bias(subject)),
            answer=answer(subject),
            sections=list(filter(None, sections(subject))),
        )
        storage.write(out := out or subject.warehouse.path("reports", f"{day}.html"), page.encode())
    return out
