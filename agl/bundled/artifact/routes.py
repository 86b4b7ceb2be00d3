"""Artifacts over HTTP. The console frames `/page`."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse

from .gallery import Artifact, Gallery
from .page import page, policy


def artifact_routes(gallery: Gallery) -> APIRouter:
    router = APIRouter(prefix="/artifacts")

    @router.get("")
    def list_artifacts(
        limit: Annotated[int, Query(ge=1, le=500)] = 50, after: float | None = None
    ) -> dict[str, Any]:
        """The latest version of each, without its code, newest first."""
        found = gallery.latest(limit + 1, after)
        cursor = repr(found[limit - 1].created_at) if len(found) > limit else None
        return {"items": [_json(each) for each in found[:limit]], "next": cursor}

    @router.get("/{artifact_id}")
    def get_artifact(artifact_id: str, version: int | None = None) -> dict[str, Any]:
        return _json(gallery.get(artifact_id, version))

    @router.get("/{artifact_id}/page", response_class=HTMLResponse)
    def artifact_page(artifact_id: str, version: int | None = None) -> HTMLResponse:
        found = gallery.get(artifact_id, version)
        return HTMLResponse(page(found), headers={"Content-Security-Policy": policy(found)})

    @router.delete("/{artifact_id}", status_code=204)
    def delete_artifact(artifact_id: str) -> None:
        gallery.delete(artifact_id)

    return router


def _json(artifact: Artifact) -> dict[str, Any]:
    created_at = datetime.fromtimestamp(artifact.created_at, UTC).isoformat()
    fields = asdict(artifact) | {"created_at": created_at}
    return {name: value for name, value in fields.items() if name != "code" or value}
