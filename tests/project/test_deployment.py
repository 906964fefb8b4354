"""The files in config/, and what the docs say of metrics and alerts. No cluster or Grafana is started."""

import json
import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from streamnb.config.load import VARIABLES, load
from streamnb.messages.events import Events
from streamnb.messages.refusals import METRIC_REASONS
from tests.deployment import Deployment
from workers.merger.worker import Merger
from workers.runtime import metrics
from workers.scorer.worker import Scorer
from workers.trainer.worker import Trainer

ROOT = Path(__file__).parents[2]
CONFIG = ROOT / "config"
RULES = [
    rule
    for group in yaml.safe_load((CONFIG / "prometheus/alerts.yml").read_text())["groups"]
    for rule in group["rules"]
]
DASHBOARD = json.loads((CONFIG / "grafana/dashboard.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
QUERIES += [annotation["expr"] for annotation in DASHBOARD["annotations"]["list"]]


def promtool(*arguments, **options):
    if not shutil.which("promtool") and not os.environ.get("CI"):
        pytest.skip("needs promtool, which comes with Prometheus")
    done = subprocess.run(["promtool", *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_alerts_fire_when_they_should_and_only_then():
    promtool("check", "rules", CONFIG / "prometheus/alerts.yml")
    cases = Path(__file__).with_name("alerts_test.yml")
    promtool("test", "rules", cases)
    assert f"value: {len(RULES)} " in cases.read_text()


def test_the_panels_queries_parse(tmp_path):
    rules = [{"record": f"q{i}", "expr": q.replace("$__rate_interval", "1m")} for i, q in enumerate(QUERIES)]
    (tmp_path / "rules.yml").write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yml")


def test_the_exposition_follows_prometheuss_conventions():
    samples = [(m, ("x",) * len(m.labels), 1) for m in metrics.METRICS if m.kind != "histogram"]
    samples += [(metrics.BATCH_SECONDS, ("x", str(bound)), 1) for bound in (*metrics.BUCKETS_S, "sum")]
    promtool("check", "metrics", input=metrics.exposition("m", samples).decode())


def test_rules_and_panels_name_only_metrics_and_labels_that_exist():
    known = {
        metric.name + ending: {"model", *metric.labels, *(["le"] if ending == "_bucket" else [])}
        for metric in metrics.METRICS
        for ending in (("_bucket", "_sum", "_count") if metric.kind == "histogram" else ("",))
    }
    variables = [variable["query"] for variable in DASHBOARD["templating"]["list"][1:]]
    for query in [*QUERIES, *variables, *(rule["expr"] for rule in RULES)]:
        names = re.findall(r"streamnb_\w+", query)
        assert names and set(names) <= known.keys(), query
        grouped = re.findall(r"\w+", " ".join(re.findall(r"\b(?:by|on) \((.*?)\)", query)))
        assert {*grouped, *re.findall(r'(\w+)=~?"', query)} <= set().union(*map(known.get, names)), query


def test_the_docs_have_every_metric_and_alert():
    docs = (ROOT / "docs/operations.md").read_text()
    rows = [f"| `{m.name}` | {m.kind} | {', '.join(m.labels)} | {m.meaning} |" for m in metrics.METRICS]
    assert re.findall(r"^\| `streamnb_.*", docs, re.M) == rows
    assert all(f"`{reason}`" in docs.partition("`reason` is one of")[2] for reason in METRIC_REASONS)
    assert re.findall(r"^\| `(Streamnb\w+)`", docs, re.M) == [rule["alert"] for rule in RULES]


@pytest.mark.parametrize("example", ["spam", "tickets", "mixed"])
def test_an_example_learns_and_answers_the_messages_in_its_comment(example, tmp_path):
    path = CONFIG / "examples" / f"{example}.toml"
    labeled, event = map(json.loads, re.findall(r"^#   (?:labeled|event) +(.*)", path.read_text(), re.M))
    tables = tomllib.loads(path.read_text())
    with Deployment(tmp_path, example, tables) as here:
        model = here.config.model
        assert all(
            Events.of([labeled]).values(f.source or name) != [None] for name, f in model.fields.items()
        )
        here.send("labeled", [labeled])
        here.send("events", [event])
        here.drain(Trainer, Merger, Scorer)
        assert [(one["id"], one["label"]) for one in here.predictions()] == [
            (event[model.id], labeled[model.label])
        ]


def test_the_manifests_agree_with_each_other_and_with_the_model():
    folder = CONFIG / "kubernetes"
    kustomization = yaml.safe_load((folder / "kustomization.yaml").read_text())
    objects = [
        one for name in kustomization["resources"] for one in yaml.safe_load_all((folder / name).read_text())
    ]
    environment = dict(line.split("=") for line in kustomization["configMapGenerator"][1]["literals"])
    assert environment.keys() <= {*VARIABLES, "STREAMNB_CONFIG", "STREAMNB_LOG_FORMAT"}
    config = load(folder / "streamnb.toml", environment=environment)

    deployments = {one["metadata"]["name"]: one["spec"] for one in objects if one["kind"] == "Deployment"}
    (shared,) = yaml.safe_load((folder / "pod.yaml").read_text())["spec"]["template"]["spec"]["containers"]
    for spec in deployments.values():
        (container,) = spec["template"]["spec"]["containers"]
        assert container["name"] == shared["name"]
        port = {
            "name": shared["livenessProbe"]["httpGet"]["port"],
            "containerPort": int(container["args"][-1]),
        }
        assert container["ports"] == [port]

    scaled = {}
    for spec in (one["spec"] for one in objects if one["kind"] == "ScaledObject"):
        target, trigger = deployments[spec["scaleTargetRef"]["name"]], spec["triggers"][0]["metadata"]
        assert "replicas" not in target and spec["maxReplicaCount"] <= config.kafka.partitions
        assert trigger["bootstrapServers"] == config.kafka.servers
        scaled[target["template"]["spec"]["containers"][0]["args"][0]] = (
            trigger["topic"],
            trigger["consumerGroup"],
        )
    assert scaled == {
        "trainer": (config.topics.labeled, config.groups.trainers),
        "scorer": (config.topics.events, config.groups.scorers),
    }
