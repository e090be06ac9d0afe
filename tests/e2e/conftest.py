"""Fixtures. Each test has its own topics, `registry` and weir.

Other tests use the clusters, `apicurio` and `in_memory` at the same time, so these fail the run
if they are left with a fixed name: see harness/names.py.

Tests that take `flow` share more: see harness/flows.py.
"""

import functools
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack

import pytest

from harness import orders, shared
from harness.cluster import PATIENT, Cluster
from harness.flows import DEFAULT_REGISTRY, Flow, Stage, registry_kind_of
from harness.java import OLD_KAFKA_VERSION
from harness.names import unique
from harness.ports import HOST
from harness.raw_scene import Scene
from harness.registry import Registry
from harness.secured import Secured, secured_cluster
from harness.serdes import Serdes
from harness.weir import StartWeir, Weir

_WEIRS = pytest.StashKey[list[Weir]]()
_LOG_LINES = 200


@pytest.fixture(scope="session")
def cluster(pytestconfig: pytest.Config) -> Iterator[Cluster]:
    """Three Kafka 4.4 brokers with large, sparse ids."""
    yield (running := shared.server(pytestconfig, "cluster"))
    running.require_unique_names()


@pytest.fixture(scope="session")
def old_cluster(pytestconfig: pytest.Config) -> Iterator[Cluster]:
    """One Kafka 3.9 broker."""
    yield (running := shared.server(pytestconfig, "old_cluster"))
    running.require_unique_names()


@pytest.fixture(scope="module")
def secured(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Secured]:
    """Two Kafka 4.4 brokers with TLS, logins and ACLs."""
    with secured_cluster(tmp_path_factory.mktemp("secured")) as running:
        yield running.shared()
        running.require_unique_names()


@pytest.fixture(scope="module")
def own_broker(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    """One Kafka 3.9 broker, on which a module's own fixture may use fixed names."""
    folder = tmp_path_factory.mktemp("kafka")
    with Cluster(folder, OLD_KAFKA_VERSION, [1], PATIENT) as running:
        yield running


@pytest.fixture
def name() -> str:
    """A name that no other test has, to build those of topics, groups and topologies on."""
    return unique("test")


@pytest.fixture
def topic(cluster: Cluster) -> str:
    """A new topic on `cluster`, with one partition."""
    return cluster.create_topic()


@pytest.fixture
def registry() -> Iterator[Registry]:
    with Registry() as running:
        yield running


@pytest.fixture
def schema_id(registry: Registry) -> int:
    """The id of the orders' schema in `registry`."""
    return registry.register("orders-value", orders.SCHEMA)


@pytest.fixture
def scene(cluster: Cluster, schema_id: int) -> Iterator[Scene]:
    """Topics, orders and raw connections for a protocol test."""
    with Scene(cluster, schema_id) as made:
        yield made


@pytest.fixture
def start_weir(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory, registry: Registry
) -> Iterator[StartWeir]:
    """Starts weir, by default in front of `cluster` and `registry`. An empty URL is no registry."""
    started = request.node.stash.setdefault(_WEIRS, [])

    def start(
        toml: str = "",
        *,
        upstream: str | None = None,
        registry_url: str | None = None,
        kafka: str = "",
        advertised_host: str = HOST,
        env: Mapping[str, str] | None = None,
    ) -> Weir:
        weir = Weir(
            tmp_path_factory.mktemp("weir"),
            upstream or request.getfixturevalue("cluster").bootstrap,
            registry.url if registry_url is None else registry_url,
            toml,
            kafka=kafka,
            advertised_host=advertised_host,
            env=env,
        )
        started.append(weir)
        weir.start()
        return weir

    yield start
    for weir in started:
        weir.kill()
    # A panic ends one task only, and a client's retry can hide it.
    for weir in started:
        assert "panicked at" not in weir.log()


@pytest.fixture(scope="session")
def apicurio(pytestconfig: pytest.Config) -> Iterator[Serdes]:
    yield (running := Serdes(shared.server(pytestconfig, "apicurio"), serves_descriptors=False))
    running.require_unique_names()


@pytest.fixture(scope="session")
def in_memory(pytestconfig: pytest.Config) -> Iterator[Serdes]:
    yield (running := Serdes(shared.server(pytestconfig, "in_memory"), serves_descriptors=True))
    running.require_unique_names()


@pytest.fixture
def registry_kind() -> str:
    """The name of the fixture that `serdes` stands for. Parametrize it to choose another."""
    return DEFAULT_REGISTRY


@pytest.fixture
def serdes(request: pytest.FixtureRequest, registry_kind: str) -> Serdes:
    chosen: Serdes = request.getfixturevalue(registry_kind)
    return chosen


@pytest.fixture(scope="module")
def stage_for(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory, cluster: Cluster
) -> Iterator[Callable[[str], Stage]]:
    """Gives the module's stage for a kind of registry, and starts it on first use."""
    tests = [test for test in request.session.items if test.path == request.path]
    with ExitStack() as running:

        @functools.cache
        def stage(kind: str) -> Stage:
            served = [test for test in tests if registry_kind_of(test) == kind]
            directory = tmp_path_factory.mktemp("weir")
            return running.enter_context(
                Stage(directory, cluster, request.getfixturevalue(kind), served)
            )

        yield stage


@pytest.fixture
def flow(
    request: pytest.FixtureRequest, stage_for: Callable[[str], Stage], registry_kind: str
) -> Flow:
    """A new topic, behind the pipelines that the test's `pipeline` marks describe."""
    stage = stage_for(registry_kind)
    request.node.stash.setdefault(_WEIRS, []).append(stage.weir)
    return stage.flow(request.node)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Adds weir's log to the report of a failed test."""
    report = yield
    if report.failed:
        for weir in item.stash.get(_WEIRS, []):
            tail = "\n".join(weir.log().splitlines()[-_LOG_LINES:])
            report.sections.append((f"weir on {weir.bootstrap}", tail))
    return report
