"""What a running weir shows of itself: `weir status`, its page and its metrics."""

import json
import os
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest

from harness import orders
from harness.raw_client import Partition
from harness.raw_messages import Error
from harness.raw_scene import Scene, pipeline
from harness.wait import TIMEOUT
from harness.weir import StartWeir, Weir

MARKUP = "<img src=x onerror=alert(1)>"


class Shown:
    """A weir that has kept two records, dropped three, and stalled a consumer."""

    def __init__(self, scene: Scene, start_weir: StartWeir) -> None:
        self.written: Partition = scene.partition()
        self.read: Partition = scene.partition()
        failing = f'{{ mask = {{ columns = ["{MARKUP}"] }} }}'
        self.weir: Weir = start_weir(
            pipeline(self.written) + pipeline(self.read, "fetch", [failing])
        )
        self.connection = scene.connect(self.weir)
        assert self.connection.produce(self.written, scene.batch("kdkdd"))["error"] == Error.NONE
        scene.write(self.read, batch := scene.batch("k"))
        self.card = orders.decode(batch.records[0].value)["card"]

    def stall(self) -> None:
        assert self.connection.fetch(self.read)["error"] == Error.CORRUPT_MESSAGE


@pytest.fixture
def shown(scene: Scene, start_weir: StartWeir) -> Shown:
    return Shown(scene, start_weir)


def test_status_lists_listeners_brokers_steps_and_stalls(scene: Scene, shown: Shown) -> None:
    weir = shown.weir
    shown.stall()
    status, text = json.loads(weir.command("status", "--json")[1]), weir.command("status")[1]

    (listener,), (stall,) = status["listeners"], status["stalled"]
    assert (listener["name"], listener["address"], listener["tls"]) == (
        "app",
        weir.bootstrap,
        False,
    )
    assert [broker["id"] for broker in status["brokers"]] == sorted(scene.cluster.broker_ids)
    assert (stall["topic"], stall["partition"], stall["offset"]) == (shown.read.topic, 0, 0)
    assert MARKUP in stall["why"]
    cleaning = status["pipelines"][0]
    assert (cleaning["kept"], [step["dropped"] for step in cleaning["steps"]]) == (2, [0, 3, 0])
    assert (status["unready"], status["stale_config"]) == (None, None)

    assert f"pipeline produce-{shown.written.topic}, on produce: 2 kept" in text
    assert [cleaning["steps"][1]["name"], "3", "0", "0", "0", "0"] in map(
        str.split, text.split("\n")
    )
    assert shown.card not in text + json.dumps(status)


def test_metrics_count_requests_and_the_time_that_frames_stay(shown: Shown) -> None:
    shown.stall()
    shown.connection.hello()
    metrics = shown.weir.metrics()

    for api in ("Produce", "Fetch"):
        assert metrics.total("weir_requests_total", listener="app", api=api) == 1
        assert metrics.total("weir_added_latency_seconds_count", api=api) == 1
        assert metrics.total("weir_added_latency_seconds_sum", api=api) > 0
    assert shown.written.topic not in metrics.text.replace(f"produce-{shown.written.topic}", "")


class Page(HTMLParser):
    def __init__(self, html: str) -> None:
        super().__init__()
        self.tags: set[str] = set()
        self.texts: list[str] = []
        self.feed(html)

    def handle_starttag(self, tag: str, _: object) -> None:
        self.tags.add(tag)

    def handle_data(self, data: str) -> None:
        self.texts.append(data.strip())


def test_a_browser_shows_the_page_with_markup_as_text_and_no_record(
    shown: Shown, tmp_path: Path
) -> None:
    quiet = ["--disable-background-networking", "--disable-component-update", "--no-first-run"]
    # Chromium has no sandbox for root, which is what a container's CI runs as.
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    command = ["chromium", "--headless", "--disable-gpu", f"--user-data-dir={tmp_path}", *quiet]
    url = f"http://127.0.0.1:{shown.weir.admin_port}/"
    with subprocess.Popen(
        [*command, *as_root, "--dump-dom", url], stdout=subprocess.PIPE, text=True
    ) as browser:
        # A stall shows only while its consumer keeps asking.
        for _ in range(int(TIMEOUT * 2)):
            shown.stall()
            if browser.poll() is not None:
                break
        else:
            browser.kill()
        page = Page(browser.communicate()[0])

    assert {"listeners", "brokers", "stalled partitions", shown.read.topic} <= set(page.texts)
    assert any(MARKUP in text for text in page.texts)
    assert not {"img", "script", "form"} & page.tags
    assert not any(shown.card in text for text in page.texts)
