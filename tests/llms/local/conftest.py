import huggingface_hub.constants
import pytest

from tests.llms.local.standin import Hub


@pytest.fixture
def hub(isolated, tmp_path, monkeypatch):
    """An empty cache, and an empty hub in place of the real one."""
    hub = Hub()
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hf/hub"))
    monkeypatch.setenv("HF_TOKEN", "hf_token_of_the_tests")
    monkeypatch.setenv("AGL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hf/hub"))
    yield hub
    hub.close()
