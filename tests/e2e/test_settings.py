"""Where settings come from: the file, then WEIR_* variables, then flags."""

import subprocess
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import pytest

from harness import orders, records, web
from harness.cluster import Cluster
from harness.ports import HOST, free_listener_port, free_port, is_listening
from harness.process import Process
from harness.records import Record
from harness.registry import Registry
from harness.stored import stored_codecs
from harness.wait import TIMEOUT
from harness.weir import StartWeir, Weir, weir_binary

Run = Callable[[Mapping[str, str], Mapping[str, str], int], None]


@pytest.fixture
def run(tmp_path: Path) -> Iterator[Run]:
    """Starts `weir run` in `tmp_path` with flags and variables, and waits on an admin port."""
    started = []

    def start(flags: Mapping[str, str], env: Mapping[str, str], admin_port: int) -> None:
        arguments = [f"--{name}={value}" for name, value in flags.items()]
        weir = Process([weir_binary(), "run", *arguments], tmp_path / "log", env)
        started.append(weir)
        weir.until(lambda: web.request(admin_port, "/readyz")[0] == 200, "weir to be ready")

    yield start
    for weir in started:
        weir.kill()


def as_variables(flags: Mapping[str, str]) -> dict[str, str]:
    return {f"WEIR_{name.upper().replace('-', '_')}": value for name, value in flags.items()}


@pytest.mark.parametrize("source", ["flags", "variables"])
def test_without_a_file_weir_passes_everything_through(
    cluster: Cluster, topic: str, run: Run, tmp_path: Path, source: str
) -> None:
    port, admin_port = free_listener_port(), free_port()
    flags = {
        "bootstrap-servers": cluster.bootstrap,
        "listen": f"{HOST}:{port}",
        "admin": f"{HOST}:{admin_port}",
        "data-dir": "state",
    }
    if source == "flags":
        run(flags, {}, admin_port)
    else:
        run({}, as_variables(flags), admin_port)

    sent = [Record(b"key", b"not Avro", (("a", b"1"), ("a", None))), Record(b"key", None)]
    records.produce(f"{HOST}:{port}", topic, sent)

    assert records.consume(f"{HOST}:{port}", topic) == cluster.read(topic) == sent
    assert (tmp_path / "state/brokers.json").exists()


def test_variables_beat_the_file_and_flags_beat_both(
    cluster: Cluster, registry: Registry, topic: str, schema_id: int, run: Run, tmp_path: Path
) -> None:
    nowhere = f"{HOST}:{free_port()}"
    in_file = Weir(tmp_path, nowhere, f"http://{nowhere}", orders.pipeline("${ORDERS_TOPIC}"))
    variable_port, flag_port = free_port(), free_port()
    variables = as_variables(
        {
            "bootstrap-servers": cluster.bootstrap,
            "schema-registry-url": f"http://{nowhere}",
            "admin": f"{HOST}:{variable_port}",
        }
    )
    # Kubernetes injects names like the first, and they must mean nothing to weir.
    variables |= {"KAFKA_PORT": f"tcp://{nowhere}", "ORDERS_TOPIC": topic}
    run({"schema-registry-url": registry.url, "admin": f"{HOST}:{flag_port}"}, variables, flag_port)

    placed = orders.generate(20)
    records.produce(in_file.bootstrap, topic, orders.records(placed, schema_id))

    assert cluster.read(topic) == orders.expected(placed, schema_id)
    assert not is_listening(in_file.admin_port)
    assert not is_listening(variable_port)


@pytest.mark.parametrize(
    ("env", "flags", "codec"),
    [
        ({}, [], "gzip"),
        ({"WEIR_KAFKA_COMPRESSION_TYPE": "lz4"}, [], "lz4"),
        ({"WEIR_KAFKA_COMPRESSION_TYPE": "lz4"}, ["--kafka-config=compression.type=zstd"], "zstd"),
    ],
    ids=["file", "variable", "flag"],
)
def test_kafka_properties_reach_weirs_own_producer(
    cluster: Cluster,
    start_weir: StartWeir,
    topic: str,
    env: dict[str, str],
    flags: list[str],
    codec: str,
) -> None:
    dead_letters = cluster.create_topic()
    policy = f'on_error = "dead-letter"\ndead_letter_topic = "{dead_letters}"'
    weir = start_weir(
        orders.pipeline(topic, steps=["{ validate = true }"], extra=policy),
        kafka='properties = { "compression.type" = "gzip" }',
        env=env,
    )
    weir.stop()
    weir.start(*flags)

    records.produce(weir.bootstrap, topic, [Record(None, b"not Avro " * 100)])

    assert stored_codecs(cluster, dead_letters) == {codec}


def test_tls_among_the_properties_is_not_taken_for_the_listeners_own(tmp_path: Path) -> None:
    flags = [f"--bootstrap-servers={HOST}:{free_port()}", "--kafka-config=security.protocol=SSL"]
    command = [str(weir_binary()), "check", *flags]
    checked = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=TIMEOUT)
    assert "the listeners need kafka.tls" in checked.stderr


def test_check_names_every_refused_property_and_warns_of_brokers_that_it_cannot_reach(
    registry: Registry, tmp_path: Path
) -> None:
    weir = Weir(tmp_path, f"{HOST}:{free_port()}", registry.url, "")

    status, output = weir.check("--kafka-config=lingr.ms=1", "--kafka-config=acks=secret")
    assert (status, "refuses `acks`, `lingr.ms`" in output, "secret" in output) == (2, True, False)
    status, output = weir.check("--online")
    assert (status, "warning: the cluster's topics cannot be listed" in output) == (0, True)


def test_check_online_finds_a_column_that_the_registered_schema_lacks(
    cluster: Cluster, registry: Registry, topic: str, tmp_path: Path
) -> None:
    registry.register(f"{topic}-value", orders.SCHEMA)
    weir = Weir(tmp_path, cluster.bootstrap, registry.url)

    def check(column: str, *flags: str) -> tuple[int, str]:
        step = f'{{ mask = {{ columns = ["{column}"] }} }}'
        weir.configure(orders.pipeline(topic, steps=[step]))
        command = [str(weir_binary()), "check", "-c", str(weir.config_file), *flags]
        done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
        return done.returncode, done.stdout + done.stderr

    status, output = check("customer.email", "--online")
    assert status == 0, output
    assert "customer.email" in output

    assert check("customer.emial")[0] == 0
    status, output = check("customer.emial", "--online")
    assert status != 0, output
    assert "customer.emial" in output
