"""Files from the Hugging Face hub.

The hub's client finds and authorises a file. The transfer is ours, because the client's own
starts from zero after an interruption. A file gets its name only once it is whole and checked.
"""

import contextlib
import hashlib
import os
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import httpx2
import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

from agl._base import secrets, settings
from agl._base.text import one_line
from agl.errors import ConfigError
from agl.llms.local.progress import Progress

ANSWER_TIMEOUT_S = 10
ATTEMPTS = 3  # in a row that bring nothing


class Refused(ConfigError):
    """The hub answered, and will not give this model."""


def files(repo: str) -> list[str]:
    """The names of a repository's files."""
    api = huggingface_hub.HfApi(endpoint=_endpoint(), token=_token())
    with _explained(repo):
        info = api.model_info(repo, timeout=ANSWER_TIMEOUT_S)
    return [file.rfilename for file in info.siblings or []]


def already_downloaded(repo: str, name: str) -> Path | None:
    """The copy of a file that another program left in the hub client's own cache."""
    found = huggingface_hub.try_to_load_from_cache(repo, name)
    return Path(found) if isinstance(found, str) else None


def download(repo: str, name: str, target: Path) -> Path:
    """Fetch a file to `target`, going on from where an earlier attempt stopped."""
    if target.is_file():
        return target
    if copy := already_downloaded(repo, name):
        with contextlib.suppress(OSError):  # a link costs no space, but cannot cross disks
            target.parent.mkdir(parents=True, exist_ok=True)
            target.hardlink_to(copy.resolve())
            return target
    with _explained(f"{repo}/{name}"):
        url = huggingface_hub.hf_hub_url(repo, name, endpoint=_endpoint())
        about = huggingface_hub.get_hf_file_metadata(
            url, token=_token(), timeout=ANSWER_TIMEOUT_S, endpoint=_endpoint()
        )
        if about.size is None or about.etag is None:
            raise errors.FileMetadataError("its answer has no size or version for the file")
        part = _partial_file(target, about.etag, about.size)
        label = f"downloading {repo}/{name} ({about.size / 1e6:,.0f} MB)"
        with contextlib.closing(Progress(label, about.size)) as progress:
            _transfer(url, part, about.size, progress if about.size > 5e6 else None)
    if not _intact(part, about.etag, about.size):
        part.unlink()
        raise ConfigError(f"{repo}/{name} was damaged on its way from the hub. Try again.")
    return part.replace(target)


def _partial_file(target: Path, etag: str, size: int) -> Path:
    """Named for the file's version, so that halves of two versions are never joined."""
    version = hashlib.sha256(etag.encode()).hexdigest()[:12]
    part = target.with_name(f"{target.name}.{version}.part")
    part.parent.mkdir(parents=True, exist_ok=True)
    for other in part.parent.glob("*.part"):
        if other != part and other.name.startswith(f"{target.name}."):
            other.unlink()
    part.touch()
    needed, free = size - part.stat().st_size, shutil.disk_usage(part.parent).free
    if needed > free:
        raise ConfigError(
            f"{target.name} needs {needed / 1e6:,.0f} MB, and {part.parent} has "
            f"{free / 1e6:,.0f} MB free. Make room, or set AGL_CACHE_DIR to another disk."
        )
    return part


def _transfer(url: str, part: Path, size: int, progress: Progress | None) -> None:
    fruitless = 0
    while (before := part.stat().st_size) < size:
        try:
            _append(url, part, progress)
            failure: Exception = httpx2.ReadError("the download ended early")
        except httpx2.TransportError as error:
            failure = error
        fruitless = 0 if part.stat().st_size > before else fruitless + 1
        if fruitless == ATTEMPTS:
            raise failure
        time.sleep(fruitless * 0.5)


def _append(url: str, part: Path, progress: Progress | None) -> None:
    headers = build_hf_headers(token=_token()) | {"Accept-Encoding": "identity"}
    if have := part.stat().st_size:
        headers["Range"] = f"bytes={have}-"
    timeout_s = max(huggingface_hub.constants.HF_HUB_DOWNLOAD_TIMEOUT, 30)
    session = huggingface_hub.get_session()
    with session.stream("GET", url, headers=headers, timeout=timeout_s) as response:
        hf_raise_for_status(response)
        with part.open("ab" if response.status_code == 206 else "wb") as file:
            for chunk in response.iter_bytes():
                file.write(chunk)
                if progress:
                    progress.show(file.tell())
            file.flush()
            os.fsync(file.fileno())


def _intact(path: Path, etag: str, size: int) -> bool:
    if path.stat().st_size != size:
        return False
    if not re.fullmatch("[0-9a-f]{64}", etag):  # only a large file's tag is its SHA-256
        return True
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == etag


@contextlib.contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except errors.HFValidationError as error:
        raise ConfigError(f"{what} is not a name on the hub: {one_line(str(error))}") from error
    except errors.OfflineModeIsEnabled as error:
        raise ConfigError(
            f"{what} is not downloaded yet, and HF_HUB_OFFLINE is set. Unset it for one run."
        ) from error
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        if status in (401, 403, 404, 410, 451):
            raise Refused(
                f"The hub refused {what} (HTTP {status}). Check the name; "
                "a private or gated model needs HF_TOKEN."
            ) from error
        raise ConfigError(f"The hub failed on {what} (HTTP {status}). Try again later.") from error
    except (httpx2.HTTPError, errors.FileMetadataError) as error:
        raise _unreachable(what, secrets.scrub(one_line(str(error), 120))) from error
    except ConfigError:
        raise
    except (ValueError, KeyError) as error:  # such as a sign-in page in place of JSON
        raise _unreachable(what, "the answer did not come from a hub") from error


def _unreachable(what: str, cause: str) -> ConfigError:
    return ConfigError(
        f"Cannot download {what}: {cause.rstrip('.') or 'the hub did not answer'}. Check the "
        "connection and HF_ENDPOINT, or use a file you have: AGL_MODEL=local:<path>.gguf."
    )


def _endpoint() -> str | None:
    # Not from .env: a project's file must not choose where the user's saved token goes.
    return os.environ.get("HF_ENDPOINT", "").rstrip("/") or None


def _token() -> str | None:
    token = settings.get("HF_TOKEN")
    secrets.remember(token)
    return token
