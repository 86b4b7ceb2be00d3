import subprocess
import time
from pathlib import Path

# More output than a pipe holds comes first, so the tool is fully under way once `pids` appears.
SLEEPERS = "yes '' | head -n 200000; sleep 600 & echo $! $$ > pids; sleep 600"


def until(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def sleepers():
    """The process ids that `SLEEPERS` wrote, once it has."""
    return until(lambda: Path("pids").exists() and Path("pids").read_text().split())


def assert_sleepers_end():
    def gone(pid):
        if Path("/proc/self").exists():
            try:
                return ") Z " in Path(f"/proc/{pid}/stat").read_text()
            except OSError:
                return True
        state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True).stdout
        return state.strip()[:1] in (b"", b"Z")

    until(lambda: all(map(gone, sleepers())))
