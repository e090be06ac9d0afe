"""The benchmarks run, and the docs hold what they measured. No test judges a time."""

from benches import publish
from benches.rig import Rig, Size
from benches.suites import SUITES
from harness.paths import ROOT


def test_the_docs_show_the_saved_figures_of_every_suite() -> None:
    saved = publish.load(ROOT / publish.FOLDER)

    assert saved.keys() == SUITES.keys()
    for file, text in publish.render(ROOT, saved).items():
        assert (ROOT / file).read_text() == text, f"run `make bench-docs` to mend {file}"
        assert publish.NOTHING not in text


def test_weir_and_haproxy_deliver_what_the_load_generator_expects() -> None:
    suites = ("passthrough", "tls", "latency", "distance", "growth", "pipelines", "fetch")
    with Rig(Size(scale=0.005, rounds=1)) as rig:
        # Each suite checks the records of every round itself.
        rows = [row for name in suites for row in SUITES[name](rig)]

    assert {len(row.ours.samples) for row in rows} == {1}
