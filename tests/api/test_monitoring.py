"""What Grafana and Prometheus ask of the service, and what it logs."""

import json
import re
import shutil
import subprocess
import time
from urllib.parse import quote

import httpx
import numpy as np
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from harm import harmed
from servers import Server
from support import ROOT, Service, ask, frame, until, vibration
from vsensor.engine.results import HEALTHS

DEPLOY = ROOT / "deploy"
TOKENS = {"VSENSOR_WRITE_TOKEN": "writer", "VSENSOR_READ_TOKEN": "reader"}
KINDS = {"number": (int, float), "timestamp_epoch": (int, float), "string": str, "boolean": bool}
needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not on the PATH")


def promtool(*words, text=None):
    done = subprocess.run(["promtool", *words], input=text, capture_output=True, text=True, cwd=DEPLOY / "prometheus")
    assert done.returncode == 0, done.stdout + done.stderr


def samples(text):
    families = text_string_to_metric_families(text)
    return {(s.name.removeprefix("vsensor_"), *sorted(s.labels.values())): s.value for f in families for s in f.samples}


@pytest.fixture(scope="module")
def site(odd_model, tmp_path_factory):
    """Two workers, and a minute in which there was a shock, and then one sensor drifted off and another was cut."""
    model, names = odd_model
    data = harmed(vibration(6000, seed=3), [("gain", 3, 2500, 1000), ("missing", 0, 5000, 1000)])
    data[500:900] = 30 * data[500:900] - 29 * data.mean(axis=0, where=~np.isnan(data))
    with Service("--models", model, "--data", tmp_path_factory.mktemp("site"), "--workers", 2, env=TOKENS) as service:
        service.http.headers["Authorization"] = "Bearer writer"
        for name in ("deck", "idle"):
            service.ok("PUT", f"streams/{name}", {"model": model.name, "stale_seconds": 600})
        start = round(time.time() * 1000) - 60_000
        for rows in (slice(0, 100), slice(150, None), slice(100, 150)):  # The last comes late.
            service.ok(
                "POST",
                "streams/deck/samples",
                frame(data[rows], rows.start, names, time=start + 10 * rows.start),
            )
        yield service, names


def test_every_query_of_the_grafana_dashboard_is_answered_with_its_columns(site):
    service, names = site
    dashboard = json.loads((DEPLOY / "grafana/dashboards/vsensor.json").read_text())
    (source,) = yaml.safe_load((DEPLOY / "grafana/datasources/vsensor.yml").read_text())["datasources"]
    headers = {"Authorization": f"Bearer {TOKENS[source['secureJsonData']['bearerToken'].lstrip('$')]}"}
    now = round(time.time() * 1000)
    variables, seen = {"__from": now - 600_000, "__to": now}, {}

    def replay(owner, query):
        def value(match):
            return quote(variables[match[1]], safe="") if match[2] else str(variables[match[1]])

        assert owner["datasource"] == {"type": source["type"], "uid": source["uid"]}
        url = re.sub(r"\$\{(\w+)(:percentencode)?}", value, query["url"])
        rows = service.http.get(url, headers=headers).raise_for_status().json()
        for column in query["columns"]:
            values = [row[column["selector"]] for row in rows if row[column["selector"]] is not None]
            assert all(isinstance(value, KINDS[column["type"]]) for value in values), column
            seen.setdefault((owner.get("title"), column["text"]), []).extend(values)
        return [row[query["columns"][0]["selector"]] for row in rows]

    streams, channels = dashboard["templating"]["list"]
    assert replay(streams, streams["query"]["infinityQuery"]) == ["deck", "idle"]
    for variables["stream"] in ("deck", "idle"):
        assert replay(channels, channels["query"]["infinityQuery"]) == names
        for variables["channel"] in names:
            for panel in dashboard["panels"]:
                for query in panel["targets"]:
                    replay(panel, query)
    assert all(seen.values())
    for panel in dashboard["panels"]:
        overrides = panel.get("fieldConfig", {}).get("overrides", [])
        assert all((panel["title"], override["matcher"]["options"]) in seen for override in overrides)
    (mapping,) = dashboard["panels"][1]["fieldConfig"]["defaults"]["mappings"]
    assert {code: shown["text"] for code, shown in mapping["options"].items()} == {
        str(code): name for code, name in enumerate(HEALTHS)
    }


def test_the_health_panel_ends_on_a_gap_once_a_stream_has_stopped(site):
    service, names = site
    end = service.ok("GET", "streams/deck")["to"]

    def last(start, stop):
        chart = service.series("deck", quote(names[1], safe=""), format="chart", **{"from": start, "to": stop})
        return chart["time"][-1], chart["health_code"][-1]

    assert last(end - 1000, end + 5000) == (end, 1)
    assert last(end - 1000, end + 700_000) == (end + 10, 0)
    assert last(end + 650_000, end + 700_000) == (end + 650_000, 0)


def test_metrics_give_the_streams_and_any_worker_gives_all_workers_counts(site):
    service, names = site

    def scrape():
        return samples(httpx.get(f"{service.url}/metrics", headers=service.http.headers, trust_env=False).text)

    service.ok("PUT", "streams/counted", {"model": "odd"})
    before, data = scrape(), vibration(40)
    for row in range(40):  # A connection each, so that both workers get some.
        with service.socket("counted", additional_headers={"Authorization": "Bearer writer"}) as socket:
            assert ask(socket, frame(data[row : row + 1], row, names))["stored"] == row + 1
            assert ask(socket, frame(data[row : row + 1] + 1, row, names))["error"]["code"] == "conflict"
    service.ok("DELETE", "streams/counted")
    for found in (scrape() for _ in range(10)):
        for key in ("frames_total",), ("frame_seconds_count",), ("refusals_total", "conflict"):
            assert found[key] - before.get(key, 0) == 40
    assert found["frame_seconds_sum",] > before["frame_seconds_sum",]
    healths = {key[1:] for key in found if key[0] == "channel_health"}
    assert healths == {tuple(sorted(["deck", n, "missing" if n == names[0] else "ok"])) for n in names}
    assert [found["stream_stale", name] for name in ("deck", "idle")] == [0, 1]
    assert 0 < found["stream_lag_seconds", "deck"] < 600
    assert found["stream_alert", "deck", "strong_motion"] == found["ready",] == 1
    assert "strong_motion" not in service.ok("GET", "streams/deck")["alerts"]  # A scrape may come after it is over.
    assert found["disk_size_bytes",] > found["disk_free_bytes",] > found["disk_reserve_bytes",] > 0


@needs_promtool
def test_promtool_accepts_the_metrics_and_the_rules_which_name_only_those(site):
    site[0].http.get("/nowhere")
    promtool("check", "metrics", text=(text := site[0].http.get("/metrics").text))
    promtool("check", "config", "--syntax-only", "prometheus.yml")
    promtool("test", "rules", "alerts.test.yml")
    used = set(re.findall(r"vsensor_(\w+)", (DEPLOY / "prometheus/alerts.yml").read_text()))
    assert len(used) > 5
    assert used <= {key[0] for key in samples(text)}


@pytest.mark.parametrize("workers", [1, 2])
def test_the_log_is_json_and_quiet_and_metrics_outlive_redis(models, tmp_path, capfd, workers):
    shutil.copytree(models / "rig", tmp_path / "models" / "rig")
    with (
        Server(tmp_path / "redis") as redis,
        Service("--models", tmp_path / "models", "--redis", redis.url, "--workers", workers) as service,
    ):
        service.ok("PUT", "streams/s", {"model": "rig"})
        service.ok("POST", "streams/s/samples", frame(vibration(100)))
        assert service.http.get("/v1/streams/none").status_code == 404
        assert capfd.readouterr().err == ""

        (tmp_path / "models" / 'two\n"lines').mkdir()
        entry = json.loads(until(lambda: capfd.readouterr().err).splitlines()[0])
        assert (entry["level"], entry["logger"]) == ("ERROR", "vsensor.models.registry")
        assert 'two\n"lines' in entry["message"]
        assert entry["time"].endswith("+00:00")

        redis.client.shutdown(nosave=True)
        found = samples(service.http.get("/metrics").text)
        assert (found["ready",], found["frames_total",]) == (0, 1)
