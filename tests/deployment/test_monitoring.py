import json
import shutil
from pathlib import Path

import httpx
import yaml

from tests.deployment.tools import free_port, output_of, rendered, running
from tests.support.data import ROOT
from tests.support.images import blank
from tests.support.server import Server, eventually
from tests.support.squares import squares, write_squares


def queries():
    dashboard = json.loads(rendered("monitoring")["ConfigMap"]["data"]["fusedet.json"])
    for panel in dashboard["panels"]:
        for target in panel["targets"]:
            query = target["expr"].replace("$instance", ".*").replace("$__rate_interval", "20s")
            yield query, not panel["title"].startswith("GPU")
    (rule,) = yaml.safe_load((ROOT / "k8s/monitoring/adapter-values.yaml").read_text())["rules"][
        "custom"
    ]
    assert (
        rule["name"]["as"]
        == rendered("gpu")["HorizontalPodAutoscaler"]["spec"]["metrics"][0]["pods"]["metric"][
            "name"
        ]
    )
    query = rule["metricsQuery"].replace("<<.Series>>", rule["seriesQuery"].partition("{")[0])
    yield (
        query.replace("<<.GroupBy>>", "instance").replace("<<.LabelMatchers>>", 'job="fusedet"'),
        True,
    )


def test_every_dashboard_query_has_data_from_a_loaded_server(tiny, tmp_path):
    port, config = free_port(), (ROOT / "docker/prometheus.yaml").read_text()
    write_squares(tmp_path / "clip.mp4", [squares(0)] * 25)
    (streams := tmp_path / "streams.toml").write_text('streams.a = {source="clip.mp4", loop=true}')
    flags = "--backend", "cpu", "--http-processes", 2, "--streams", streams
    with Server("--model", tiny, *flags) as server:
        config = config.replace("fusedet:8000", f"127.0.0.1:{server.port}").replace("5s", "1s")
        (tmp_path / "prometheus.yml").write_text(config)

        def has_data(query):
            assert server.post(blank()).is_success and server.post(b"no image").is_error
            try:
                reply = httpx.get(
                    f"http://127.0.0.1:{port}/api/v1/query",
                    params={"query": query},
                    trust_env=False,
                )
            except httpx.TransportError:
                return False
            assert reply.status_code in (200, 503), reply.text
            results = reply.json()["data"]["result"] if reply.is_success else []
            return any(each["value"][1] != "NaN" for each in results)

        files = {"config.file": "prometheus.yml", "storage.tsdb.path": "data"}
        with running("prometheus", tmp_path, files | {"web.listen-address": f"127.0.0.1:{port}"}):
            for query, on_cpu in queries():
                if on_cpu:
                    eventually(lambda query=query: has_data(query))
                else:
                    assert not has_data(query)
                    assert (
                        f"# TYPE {query.partition('{')[0]} " in server.client.get("/metrics").text
                    )


def test_the_alerts_fire_when_they_should(tmp_path):
    rules, cases = (
        rendered("monitoring")["PrometheusRule"]["spec"],
        Path(__file__).with_name("alert_cases.yaml"),
    )
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    assert "SUCCESS" in output_of("promtool", "test", "rules", shutil.copy(cases, tmp_path))
    assert all(rule["alert"] in cases.read_text() for rule in rules["groups"][0]["rules"])
