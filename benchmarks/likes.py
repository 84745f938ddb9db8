"""Lists from a log of clicks alone, judged on KuaiRec's fully observed users and videos."""

import tempfile
from datetime import date
from pathlib import Path

import pandas as pd

from dib import Project
from pipelines import nightly

CONFIG, DAY, LENGTH = Path(__file__).parents[1] / "conf/kuairec.yaml", date(2026, 1, 2), 20


def measure(methods: list[str], seeds: int, data: Path) -> dict[str, float]:
    """Each method's mean precision at 20, over all of the block's users and over the odd ids."""
    data = data.absolute() / "kuairec_likes"
    likes = pd.read_csv(data / "fully_observed_likes.csv.gz", dtype=str)
    likes = likes.rename(columns={"video_id": "item_id"}).assign(liked=1.0)
    videos = pd.read_csv(data / "videos.csv.gz").query("fully_observed == 1")
    found = []
    with tempfile.TemporaryDirectory() as folder:
        videos.video_id.to_csv(f"{folder}/videos.csv", index=False)
        shared = [
            f"warehouse={folder}/warehouse",
            f"log.path={data}/biased_likes.csv.gz",
            f"dimensions.0.path={data}/videos.csv.gz",
            f"recommend.candidates={{path: {folder}/videos.csv, item: video_id}}",
            "audit.enabled=false",
        ]
        for method in methods:
            for seed in range(seeds):
                project = Project(CONFIG, *shared, f"train.method={method}", f"train.seed={seed}")
                nightly.run(project.config, DAY, "recommend", republish=True)
                lists = project.table("recommendations", DAY).toArrow().to_pandas()
                lists = lists[lists.user_id.isin(likes.user_id)].merge(likes, how="left")
                hits = lists.groupby("user_id").liked.sum() / LENGTH
                odd = hits[hits.index.astype(int) % 2 == 1]
                found.append({method: hits.mean(), f"{method}_odd_users": odd.mean()})
    return pd.DataFrame(found).mean().to_dict()
