"""The dashboard and the alerts, on a real Prometheus that scrapes a busy and troubled weir."""

import json
import os
import re
import resource
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml
from confluent_kafka import OFFSET_END, TopicPartition

from harness import orders, records, topologies
from harness.cluster import Cluster
from harness.kubernetes import DEPLOY, NAMESPACE
from harness.ports import HOST, free_port
from harness.prometheus import MONITORING, Prometheus, promtool, write_rules
from harness.raw_client import Connection
from harness.raw_messages import METADATA
from harness.records import Record
from harness.registry import Registry
from harness.topologies import Rig
from harness.wait import until
from harness.weir import Weir

DASHBOARD = json.loads((MONITORING / "dashboard.json").read_text())
PANELS = [
    (panel["title"], target) for panel in DASHBOARD["panels"] for target in panel.get("targets", [])
]
GROUPS = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["spec"]["groups"]
ALERTS = {rule["alert"]: rule for group in GROUPS for rule in group["rules"]}
VARIABLES = {"$namespace": NAMESPACE, "$instance": ".*", "$__rate_interval": "1m"}
# Their conditions take a load, or more time, than this test has. promtool's tests see them fire.
QUIET = {
    "WeirMaskFindsNothing",
    "WeirMemoryBudgetFull",
    "WeirAddsLatency",
    "WeirJournalFailing",
    "WeirTopologyLateRows",
    "WeirTopologyClosesWindowsEarly",
    "WeirTopologyFallingBehind",
    "WeirTopologySlotUnowned",
}

LOGIN = {
    "security.protocol": "SASL_PLAINTEXT",
    "sasl.mechanism": "PLAIN",
    "sasl.username": "shop",
    "sasl.password": "test-password",
    "log_level": 0,
}
BROKER = {
    "sasl.enabled.mechanisms": "PLAIN",
    "listener.name.front.plain.sasl.jaas.config": (
        "org.apache.kafka.common.security.plain.PlainLoginModule required"
        ' user_shop="test-password";'
    ),
}
OWN_LOGIN = 'sasl = { mechanism = "PLAIN", username = "shop", password = "test-password" }'
TOPICS = ["orders", "strict", "unreadable", "unknown", "secret", "people", "gap-in"]
JUNK = Record(b"junk", b"in no format")


def config() -> str:
    revenue = topologies.topology(
        "revenue",
        'commit_interval = "100ms"',
        orders='source = { topics = ["orders"] }',
        totals='from = "orders"\ngroup_by = { keys = ["status"], aggregates = { n = "count(*)" } }',
        out=topologies.json_sink("totals", "revenue"),
    )
    dead_vault = f'{{ url = "http://{HOST}:{free_port()}", key = "cards", token = "test" }}'
    encrypt = '{ encrypt = { columns = ["card"], key = "cards" } }'
    per_person = '{ encrypt = { columns = ["card"], key = "pii", per = "id" } }'
    return (
        f"[keys.cards]\nvault = {dead_vault}\n"
        f'[keys.pii]\nsecrets = ["{"ab" * 32}"]\n'
        + orders.pipeline("people", steps=[per_person], name="people")
        + orders.pipeline("secret", steps=[encrypt], name="secret")
        + orders.pipeline("orders", extra='on_error = "skip"')
        + orders.pipeline("strict", name="strict")
        + orders.pipeline("unreadable", "fetch", name="unreadable")
        + orders.pipeline("unknown", name="unknown")
        + revenue
        + topologies.copying("gap")
        + '[[table]]\nname = "users"\ntopic = "absent"\n'
        + '[[view]]\nname = "partners"\ntopic = "absent"\n'
        + 'steps = [{ lookup = { table = "users", key = "id", as = "user" } }]\n'
    )


@dataclass(frozen=True)
class Watched:
    weir: Weir
    prometheus: Prometheus
    keep_busy: Callable[[], None]

    def until(self, condition: Callable[[], object], what: str) -> None:
        def check() -> object:
            self.keep_busy()
            return condition()

        until(check, what, timeout=60)

    def until_data(self, *queries: str) -> None:
        self.until(lambda: all(map(self.prometheus.query, queries)), f"data for {queries}")


@pytest.fixture(scope="module")
def watched(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Watched]:
    """One weir meets every trouble that has a metric, one has no broker, and one is down."""
    folder = tmp_path_factory.mktemp
    with ExitStack() as running:
        kafka = Cluster(folder("kafka"), broker_ids=[1], properties=BROKER, sasl=True)
        running.enter_context(kafka).create_topics(TOPICS)
        registry = running.enter_context(Registry())
        for topic in TOPICS:
            schema_id = registry.register(f"{topic}-value", orders.SCHEMA)
        weir = Weir(folder("weir"), kafka.front_bootstrap, registry.url, config(), kafka=OWN_LOGIN)
        lonely = running.enter_context(Weir(folder("lonely"), f"{HOST}:{free_port()}"))
        ports = [weir.admin_port, lonely.admin_port, free_port()]
        prometheus = running.enter_context(Prometheus(folder("prometheus"), ports))
        rig = Rig(kafka, running.enter_context(weir))
        producer = records.new_producer(weir.bootstrap, LOGIN)
        batch = orders.records(orders.generate(50), schema_id)

        # While weir is stopped, it loses its journal and some input.
        assert records.send(producer, "orders", batch) == []
        rig.write("gap", [JUNK])
        rig.until_running("revenue", "gap")
        rig.until_written("gap", 1)
        until(lambda: kafka.read("revenue"), "the first totals")
        weir.stop()
        (weir.data_dir / "journal").unlink()
        rig.write("gap", [JUNK, JUNK])
        for done in kafka.admin.delete_records([TopicPartition("gap-in", 0, OFFSET_END)]).values():
            done.result()
        weir.start()
        assert records.send(producer, "orders", batch) == []
        assert records.send(producer, "people", batch[:1]) == []
        rig.until_running("revenue")
        until(lambda: rig.tally("revenue", "read"), "the schema to be cached")
        hasty = LOGIN | {"enable.idempotence": False, "message.timeout.ms": 1000}
        unlucky = records.new_producer(weir.bootstrap, hasty)

        def has_asked_vault() -> bool:
            records.send(unlucky, "secret", batch[:1])
            return weir.metrics().total("weir_key_requests_total") > 0

        # Each subject's schemas are cached apart, and this one's must outlast the registry.
        until(has_asked_vault, "a request for a key")
        registry.status = 503
        weir.configure("this is not TOML")

        records.produce(kafka.bootstrap, "unreadable", [JUNK])
        stalled = running.enter_context(closing(records.new_consumer(weir.bootstrap, LOGIN)))
        stalled.assign([TopicPartition("unreadable", 0, 0)])
        intruder = records.new_producer(weir.bootstrap, hasty | {"sasl.password": "wrong"})
        unknown = Record(b"unknown", orders.frame(schema_id + 1, b""))

        def keep_busy() -> None:
            assert records.send(producer, "orders", [*batch, JUNK]) == []
            for topic, record in {"strict": JUNK, "unknown": unknown, "secret": batch[0]}.items():
                unlucky.produce(topic, record.value)
            intruder.produce("orders", JUNK.value)
            stalled.poll(0)
            with Connection(lonely.port) as connection, pytest.raises(ConnectionError):
                connection.call(METADATA, 12, {})

        yield Watched(weir, prometheus, keep_busy)
        for client in (unlucky, intruder):
            client.purge()
    assert "panicked at" not in weir.log()


def expanded(query: str) -> str:
    return re.sub(r"\$\w+", lambda variable: VARIABLES[variable[0]], query)


def test_promtool_passes_the_rules_and_sees_each_fire(tmp_path: Path) -> None:
    write_rules(tmp_path)
    cases = Path(shutil.copy(MONITORING / "alerts_test.yaml", tmp_path))
    promtool("test", "rules", cases)
    assert set(re.findall(r'alertname="(\w+)"', cases.read_text())) == ALERTS.keys()


def test_promtool_passes_the_scrape_config_for_compose() -> None:
    promtool("check", "config", DEPLOY / "compose/prometheus.yaml")


@pytest.mark.parametrize(("title", "target"), PANELS, ids=[f"{t}-{q['refId']}" for t, q in PANELS])
def test_a_panel_has_data_and_the_labels_of_its_legend(
    watched: Watched, title: str, target: dict[str, str]
) -> None:
    query = expanded(target["expr"])
    watched.until_data(query)
    legend = set(re.findall(r"\{\{(\w+)\}\}", target["legendFormat"]))
    assert all(series["metric"].keys() == legend for series in watched.prometheus.query(query))


def test_the_dashboards_variables_have_values(watched: Watched) -> None:
    for variable in DASHBOARD["templating"]["list"][1:]:
        selector, label = expanded(variable["query"])[len("label_values(") : -1].rsplit(", ", 1)
        watched.until_data(selector)
        assert watched.prometheus.query(selector)[0]["metric"][label]


@pytest.mark.parametrize("name", sorted(ALERTS.keys() - QUIET))
def test_an_alert_notices_its_trouble_and_has_the_labels_of_its_summary(
    watched: Watched, name: str
) -> None:
    watched.until(lambda: watched.prometheus.rules()[name]["alerts"], f"{name} to be pending")
    named = set(re.findall(r"\$labels\.(\w+)", ALERTS[name]["annotations"]["summary"]))
    for alert in watched.prometheus.rules()[name]["alerts"]:
        assert alert["labels"].keys() >= {"namespace", *named}
        assert "error expanding" not in alert["annotations"]["summary"]


@pytest.mark.parametrize("name", sorted(QUIET))
def test_a_quiet_alert_reads_series_that_exist(watched: Watched, name: str) -> None:
    selectors = re.findall(r"weir_\w+(?:\{.*?\})?", ALERTS[name]["expr"])
    watched.until_data(*selectors)
    watched.until(lambda: watched.prometheus.rules()[name]["health"] != "unknown", "an evaluation")
    assert watched.prometheus.rules()[name]["health"] == "ok"


def test_the_process_series_agree_with_the_system(watched: Watched) -> None:
    def cpu_seconds() -> float:
        fields = Path(f"/proc/{watched.weir.pid}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    least = cpu_seconds()
    total = watched.weir.metrics().total
    assert least - 0.01 < total("process_cpu_seconds_total") < cpu_seconds() + 0.01
    folder = Path(f"/proc/{watched.weir.pid}")
    virtual, resident, *_ = map(int, (folder / "statm").read_text().split())
    for name, expected in {
        "process_resident_memory_bytes": resident * os.sysconf("SC_PAGE_SIZE"),
        "process_virtual_memory_bytes": virtual * os.sysconf("SC_PAGE_SIZE"),
        "process_open_fds": len(list((folder / "fd").iterdir())),
        "process_threads": len(list((folder / "task").iterdir())),
        "process_max_fds": resource.prlimit(watched.weir.pid, resource.RLIMIT_NOFILE)[0],
    }.items():
        assert total(name) == pytest.approx(expected, rel=0.5), name
    assert 0 < time.time() - total("process_start_time_seconds") < 1200


def test_promtool_passes_the_metrics_and_the_dashboard_shows_every_family(watched: Watched) -> None:
    # Some families appear only with their first trouble.
    watched.until_data(*(expanded(target["expr"]) for _, target in PANELS))
    text = watched.weir.metrics().text
    promtool("check", "metrics", stdin=text)
    families = re.findall(r"^# TYPE (weir_\w+)", text, re.MULTILINE)
    assert [name for name in families if name not in json.dumps(DASHBOARD)] == []
