"""The real uv installs from an archive made here, whose Python is a wrapper around ours."""

import hashlib
import io
import json
import os
import platform
import shutil
import sys
import tarfile

import pytest

from agl import sdk
from agl.cli import main
from agl.testing import HostHarness
from tests.bundled.aids import obeying, use

IN_CI = os.environ.get("CI", "").lower() in ("true", "1")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the archive is for Linux")

WORKING = f'#!/bin/sh\nexport FROM_THE_ARCHIVE=yes\nexec {sys.executable} "$@"\n'
SYSCONFIG = (
    "# system configuration generated and used by the sysconfig module\nbuild_time_vars = {}\n"
)


@pytest.fixture
def offer(tmp_path, monkeypatch):
    """Makes an archive the only Python that uv knows of."""
    if not shutil.which("uv"):
        (pytest.fail if IN_CI else pytest.skip)("uv is not on PATH")
    archive, listing = tmp_path / "python.tar.gz", tmp_path / "downloads.json"
    monkeypatch.setenv("AGL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS_JSON_URL", str(listing))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "manual")
    monkeypatch.setenv("UV_NO_CACHE", "1")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")

    def make(python=WORKING, keep=None):
        files = {"bin/python3.13": python, "bin/python3": python}
        files["lib/python3.13/_sysconfigdata__linux_x86_64-linux-gnu.py"] = SYSCONFIG
        with tarfile.open(archive, "w:gz") as tar:
            for name, text in files.items():
                member = tarfile.TarInfo(f"python/{name}")
                member.size, member.mode = len(text.encode()), 0o755
                tar.addfile(member, io.BytesIO(text.encode()))
        entry = {
            "name": "cpython",
            "os": "linux",
            "libc": "gnu",
            "variant": None,
            "major": 3,
            "minor": 13,
            "patch": 1,
            "prerelease": "",
            "arch": {"family": platform.machine(), "variant": None},
            "url": archive.as_uri(),
            "sha256": hashlib.sha256(archive.read_bytes()).hexdigest(),
        }
        archive.write_bytes(archive.read_bytes()[:keep])
        listing.write_text(json.dumps({"only": entry}))

    return make


async def test_execute_code_uses_what_was_installed_until_it_is_removed(offer, monkeypatch, capfd):
    offer()
    assert main(["runtime", "status"]) == 1

    assert main(["runtime", "install"]) == 0, capfd.readouterr().err

    assert f"is installed at {sdk.managed_python_exe()}" in capfd.readouterr().out
    monkeypatch.setenv("PATH", "")  # a sandbox would hide our Python from its wrapper
    async with HostHarness(obeying, config="[plugins.execute_code]\nenabled = true") as harness:
        code = "import os; print(os.environ.get('FROM_THE_ARCHIVE'))"
        assert (await use(harness, "execute_code", code=code)).startswith("yes")
        assert main(["runtime", "remove"]) == 0
        assert (await use(harness, "execute_code", code=code)).startswith("None")


@pytest.mark.parametrize("fault", [{"keep": 100}, {"python": "#!/bin/sh\nexit 1"}])
def test_a_failed_install_reads_as_none_and_spoils_no_good_one(offer, fault, tmp_path, capfd):
    offer(**fault)
    assert main(["runtime", "install"]) == 2
    assert "Nothing has changed" in capfd.readouterr().err
    assert sdk.managed_python_exe() is None

    (tmp_path / "cache/python-install-killed/new").mkdir(parents=True)
    offer()
    assert main(["runtime", "install"]) == 0
    offer(**fault)
    assert main(["runtime", "install", "--force"]) == 2

    assert main(["runtime", "status"]) == 0
    assert sorted(path.name for path in (tmp_path / "cache").iterdir()) == ["python", "python.lock"]


def test_without_uv_it_says_how_to_get_it(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("AGL_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("PATH", "")

    assert main(["runtime", "install"]) == 2
    assert "pip install uv" in capsys.readouterr().err
