"""Measure agl beside its peers, and print the tables."""

import argparse
import pkgutil
import sys
import tempfile
import traceback
from importlib import import_module
from pathlib import Path

from benchmarks import report, suites
from benchmarks.environments import CONTESTANTS, ROOT, prepare
from benchmarks.lab import Lab

PAGE = ROOT / "docs/benchmarks.md"
SUITES = [module.name for module in pkgutil.iter_modules(suites.__path__)]


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--suites", nargs="+", choices=SUITES, default=SUITES, help="default: all")
    add("--contestants", nargs="+", choices=[*CONTESTANTS], default=[*CONTESTANTS])
    add("--quick", action="store_true", help="smaller work, to see that everything runs")
    add("--envs", type=Path, metavar="DIR", help="keep the environments here, and reuse them")
    add("--write", action="store_true", help="put the tables in docs/benchmarks.md")
    options = parser.parse_args(argv)
    if options.write and (options.quick or set(options.contestants) != set(CONTESTANTS)):
        parser.error("--write publishes full runs only: leave out --quick and --contestants")
    if options.envs and options.envs.resolve().is_relative_to(ROOT):
        parser.error("--envs must be outside the repository")
    for suite in options.suites if options.write else ():
        try:
            report.rewrite(PAGE.read_text("utf-8"), suite, "")
        except ValueError as error:
            parser.error(str(error))
    return options


def tables_of(suite: str, lab: Lab) -> str:
    lab.used.clear()
    try:
        tables = import_module(f"benchmarks.suites.{suite}").run(lab)
    except Exception as error:  # the other suites' minutes are worth keeping
        traceback.print_exc()
        lab.failures.append(f"{suite} failed: {error!r}")
        return lab.failures[-1]
    return f"{tables}\n\n{report.caption(lab.used.values(), quick=lab.quick)}"


def main(argv: list[str] | None = None) -> int:
    options = parse(argv)
    with tempfile.TemporaryDirectory(prefix="agl-bench-envs-") as throwaway:
        envs = (options.envs or Path(throwaway)).resolve()
        with Lab(lambda name: prepare(name, envs), options.contestants, quick=options.quick) as lab:
            for suite in options.suites:
                failures = len(lab.failures)
                tables = tables_of(suite, lab)
                print(f"## {suite}\n\n{tables}\n", flush=True)
                if options.write and len(lab.failures) == failures:
                    PAGE.write_text(report.rewrite(PAGE.read_text("utf-8"), suite, tables), "utf-8")
    if lab.failures:
        print(f"{len(lab.failures)} jobs failed; their suites are incomplete.", file=sys.stderr)
    return 1 if lab.failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
