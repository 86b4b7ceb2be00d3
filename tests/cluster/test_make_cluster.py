import os
import re
import signal
import sys
import tempfile
from pathlib import Path

import httpx
import pytest

from agl.testing import ScriptedServer
from scripts import services
from tests.services import _started, uses_services

pytestmark = uses_services
TOKEN = "a-token-for-this-test-0123456789"


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip), ("true", pytest.fail)])
def test_a_missing_service_skips_a_test_except_in_ci(monkeypatch, tmp_path, ci, outcome):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CI", ci)
    monkeypatch.setattr(services, "_INSTALLED", tmp_path / "services")
    monkeypatch.setattr(services, "program", services.program.__wrapped__)

    with pytest.raises(outcome.Exception, match=r"no temporal to run.*install micromamba"):
        _started(services.Temporal).__enter__()


@pytest.mark.timeout(300)
def test_it_serves_a_turn_and_ctrl_c_stops_everything(postgres):  # which skips without programs
    with tempfile.TemporaryDirectory() as folder, ScriptedServer("Hello.") as model:
        env = {
            "PYTHONPATH": str(Path(__file__).parents[2]),
            "AGL_BASE_URL": model.url,
            "AGL_KNOWLEDGE_EMBEDDINGS": "off",
            "AGL_PORT": "0",
            "AGL_TOKEN": TOKEN,
        }
        command = [sys.executable, "-m", "scripts.cluster", "--folder", folder]
        with services.Process(command, Path("cluster.log"), env) as cluster:
            cluster.wait_for(lambda: "The cluster is ready" in cluster.output())
            turns = re.search(r"http://[\d.:]+", cluster.output())[0] + "/api/sessions/s/turns"
            with httpx.Client(headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False) as api:
                turn = api.post(turns, json={"prompt": "Hi."}, timeout=60).json()
                ended = api.get(f"{turns}/{turn['id']}?wait_s=30", timeout=60).json()

            assert ended["answer"] == "Hello."
            assert cluster.stop(signal.SIGINT) == 0

    assert "Stopping. Running turns get" in cluster.output()
    pids = re.findall(r"pid (\d+)", cluster.output())
    assert len(pids) == 5
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)
