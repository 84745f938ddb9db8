"""Models in MLflow, on a real server."""

import os
from urllib.request import urlopen

import pytest

from dib import DibError, Project
from dib_serving.scorer import Scorer
from pipelines.tracking import client_of
from tests.integration.conftest import TINY, background, free_port, patiently, service
from tests.pipeline.logs import DAY, click_log, table, write_config
from tests.pipeline.test_forgetting import hash_of


def test_a_model_is_logged_once_the_server_is_back_and_forgets_too(spark, tmp_path, capsys):
    url = f"http://127.0.0.1:{(port := free_port())}"
    conf = write_config(tmp_path, {"position": "slot"}, **TINY, mlflow={"tracking_uri": url})
    click_log(600).to_csv(tmp_path / "log.csv", index=False)
    project = Project(conf)
    project.run(DAY)
    assert "MLflow is not up to date" in capsys.readouterr().err
    with pytest.raises(DibError, match="cannot change the exports in MLflow"):
        project.forget("3")
    assert not project.table("events").where("user_id = '3'").count()

    programs = service("mlflow")
    command = [programs / "mlflow", "server", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--workers", "1", "--backend-store-uri", "sqlite:///runs.db"]
    variables = {"PATH": f"{programs}:{os.defpath}", "MLFLOW_DISABLE_TELEMETRY": "true"}
    variables["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    with background(*command, log=tmp_path / "server.log", cwd=tmp_path, env=variables):
        patiently(urlopen)(f"{url}/health").close()
        folder = project.export(DAY)
        project.run(DAY)
        client = client_of(project.config)
        (run,) = client.search_runs([client.get_experiment_by_name("dib").experiment_id])
        (model,) = table(tmp_path, "models").itertuples()
        metrics = table(tmp_path, "metrics").set_index(["slice", "metric"]).value
        assert (run.info.run_name, run.info.status) == (model.model_id, "FINISHED")
        assert (run.data.params["train.epochs"], run.data.params["train.method"]) == ("2", "dib")
        assert run.data.metrics["validation_auc"] == pytest.approx(model.validation_auc)
        assert run.data.metrics["all/ndcg_at_5"] == pytest.approx(metrics["all", "ndcg@5"])
        assert len(client.get_metric_history(run.info.run_id, "all/auc")) == 1

        def downloaded(name):
            (tmp_path / name).mkdir()
            client.download_artifacts(run.info.run_id, "export", str(tmp_path / name))
            return tmp_path / name / "export"

        rows, before = table(tmp_path, "features"), downloaded("before")
        assert list(Scorer(before).score(rows)) == list(Scorer(folder).score(rows))
        assert project.forget(["3", "4"]) == 1
        after = downloaded("after")
        assert list(Scorer(after).score(rows)) == list(Scorer(folder).score(rows))
        vocabularies = [Scorer(copy).encoder.values[0] for copy in (before, after)]
        assert [hash_of("4")[0] in each for each in vocabularies] == [True, False]
