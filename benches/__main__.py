"""Runs weir and its baselines in turns, checks that their outputs agree, and saves the figures."""

import argparse
import sys
import time
import traceback
from pathlib import Path

from benches import machine, results, tables
from benches.rig import Rig, Size
from benches.suites import SUITES

QUICK = Size(scale=0.005, rounds=1)


def parse() -> argparse.Namespace:
    listed = (f"  {name:12} {suite.__doc__}" for name, suite in SUITES.items())
    parser = argparse.ArgumentParser(
        prog="python -m benches",
        description=__doc__,
        epilog="\n".join(["suites:", *listed]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help="what to run; by default all")
    add("--skip", nargs="+", metavar="SUITE", default=[], help="what to leave out")
    add("--scale", type=float, default=1, help="multiplies the work in a round (default: 1)")
    add("--rounds", type=int, default=5, help="turns that each side takes (default: 5)")
    add("--quick", action="store_true", help="tiny sizes, which only show that it all works")
    add("--results", type=Path, default=results.LATEST, help="the folder for a JSON file per suite")
    options = parser.parse_args()
    if unknown := {*options.suites, *options.skip} - SUITES.keys():
        parser.error(f"there is no suite {min(unknown)}; choose from {', '.join(SUITES)}")
    if options.scale <= 0 or options.rounds < 1:
        parser.error("--scale and --rounds must be above 0")
    return options


def main() -> None:
    options = parse()
    size = QUICK if options.quick else Size(options.scale, options.rounds)
    failed, finished = [], []
    with Rig(size) as rig:
        for name in (name for name in options.suites or SUITES if name not in options.skip):
            print(f"\n{name}: {SUITES[name].__doc__}", flush=True)
            started = time.monotonic()
            try:
                rows = list(SUITES[name](rig))
            except Exception:
                traceback.print_exc()
                failed.append(name)
                continue
            result = results.Result(name, machine.describe(), size.scale, size.rounds, rows)
            result.save(options.results)
            finished += rows
            print(f"{tables.text(rows)}\n({time.monotonic() - started:.0f} s)", flush=True)
    print(f"\n{tables.verdict(finished)} The figures are in {options.results}")
    if failed:
        sys.exit(f"These suites failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
