"""A turn's events for a reader that stays connected while the store is down."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator

from agl.host import StoreError, Turn, TurnEvent

RETRY_S = 1.0


async def follow(turn: Turn, after: int = 0) -> AsyncGenerator[TurnEvent]:
    while True:
        try:
            async with contextlib.aclosing(turn.events(after)) as events:
                async for event in events:
                    after = event.seq
                    yield event
            return
        except StoreError:
            await asyncio.sleep(RETRY_S)
