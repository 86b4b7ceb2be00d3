"""What a suite measures with: the environments, the scripted server, and a process for each job."""

import compileall
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import urllib.request
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks.environments import CONTESTANTS, Environment, Failed

JOB_TIMEOUT_S = 600
_PASSED_ON = ("PATH", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "TMPDIR")  # so no key and no proxy
_NO_TELEMETRY = {
    "AGNO_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
}

Figures = defaultdict[str, float | None]  # None for what was not measured


class Lab(ExitStack):
    """Use it in a `with` block, which ends the server and removes the scratch files.

    Attributes:
        quick: Whether suites should shrink their work, to check that it runs.
        failures: What went wrong so far. A job that fails leaves its figures empty.
        used: The versions of the contestants measured since a caller last cleared it.
    """

    def __init__(
        self, install: Callable[[str], Environment], chosen: list[str], *, quick: bool
    ) -> None:
        super().__init__()
        self.quick = quick
        self.chosen = chosen
        self.failures: list[str] = []
        self.used: dict[str, str] = {}
        self._install = install
        self._environments: dict[str, Environment] = {}
        self._url = ""
        self._scratch = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="agl-bench-")))
        # A copy, because with the repository on the path `import agl` would skip the install.
        code = shutil.copytree(Path(__file__).parent, self._scratch / "code/benchmarks")
        compileall.compile_dir(code, quiet=1)

    def measure(
        self, name: str, workload: Any, *, seconds: float = 2, processes: int = 1, **options: Any
    ) -> Figures:
        """The median figures of a workload's trials."""
        return self.compare(name, workload, {"": options}, seconds=seconds, processes=processes)[""]

    def compare(
        self,
        name: str,
        workload: Any,
        variants: dict[str, dict[str, Any]],
        *,
        seconds: float = 2,
        processes: int = 1,
    ) -> dict[str, Figures]:
        """The same for several sets of options, which take turns for `seconds` in each process."""
        figures = {variant: Figures(lambda: None) for variant in variants}
        if name not in self.chosen:
            return figures
        print(f"{name}: {workload.__name__} {next(iter(variants.values()))}", file=sys.stderr)
        job = {
            "contestant": f"benchmarks.contestants.{CONTESTANTS[name].module}",
            "workload": f"{workload.__module__}:{workload.__name__}",
            "variants": variants,
            "seconds": seconds / 8 if self.quick else seconds,
        }
        try:
            results = [self._work(name, job) for _ in range(1 if self.quick else processes)]
        except (Failed, subprocess.TimeoutExpired) as error:
            self.failures.append(f"{name} failed at {workload.__name__}: {error}")
            print(self.failures[-1], file=sys.stderr)
            return figures
        for variant in variants:
            samples = [sample for result in results for sample in result[variant]]
            figures[variant] |= {k: statistics.median(s[k] for s in samples) for k in samples[0]}
        self.used[name] = self.environment(name).version
        return figures

    def environment(self, name: str) -> Environment:
        if name not in self._environments:
            print(f"{name}: installing", file=sys.stderr)
            self._environments[name] = self._install(name)
        return self._environments[name]

    def url(self) -> str:
        """The scripted model's base URL."""
        if not self._url:
            command = [self.environment("floor").python, "-m", "benchmarks.server"]
            pipe = subprocess.PIPE
            server = subprocess.Popen(command, stdin=pipe, stdout=pipe, **self._apart())
            self.enter_context(server)
            assert server.stdout
            self._url = server.stdout.readline().strip()
            if not self._url:
                raise Failed("the scripted server did not start")
        return self._url

    def _work(self, name: str, job: dict[str, Any]) -> dict[str, list[dict[str, float]]]:
        order, place = json.dumps(job | {"url": self.url()}), self._apart()
        command = [self.environment(name).python, "-m", "benchmarks.worker", order]
        self._tally()
        try:
            done = subprocess.run(command, capture_output=True, timeout=JOB_TIMEOUT_S, **place)
            if done.returncode:
                raise Failed(f"\n{done.stderr[-2000:]}")
            result = json.loads((place["cwd"] / "result.json").read_text())
        finally:
            shutil.rmtree(place["cwd"])
        if (served := self._tally()) != result["calls"]:
            raise Failed(f"it made {served} model calls, and the work takes {result['calls']}")
        return result["samples"]

    def _tally(self) -> int:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{self.url()}/tally", b"") as response:
            return json.load(response)

    def _apart(self) -> dict[str, Any]:
        """Arguments that start a process in an empty folder, with none of the user's settings."""
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        variables = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        variables |= {"HOME": str(folder), "PYTHONPATH": str(self._scratch / "code")}
        variables["AGL_CACHE_DIR"] = str(self._scratch / "cache")
        return {"cwd": folder, "env": variables | _NO_TELEMETRY, "text": True}
