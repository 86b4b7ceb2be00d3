"""Model calls that are not a journaled loop's own steps: a judge's, a summary's, a node's.

Each is kept by the nearest journaled run, under a digest of its request, so a resume neither
buys it again nor forgets what it cost. Of one made inside a tool only the cost is kept: it may
have read text that a transform had yet to redact.
"""

import dataclasses
import hashlib
import os

from agl._base import jsonio
from agl.journal.replay import Diverged, lines
from agl.journal.transcript import recorded_reply, reply_record
from agl.llms.call import Call, complete
from agl.llms.reply import Reply
from agl.run import Run, current_site


async def recorded_aside(run: Run, call: Call) -> Reply:
    site = current_site.get()
    in_tool = bool(site and site.tool)
    while run._tape is None and run.parent:
        run, site = run.parent, run._site
        in_tool |= bool(site and site.tool)
    tape = run._tape
    assert tape is not None
    request = os.urandom(16) if in_tool else jsonio.encode([call.messages, call.tools])
    stem = f"aside:{site.key if site else run.step}:{hashlib.sha256(request).hexdigest()[:24]}"
    repeat = 0
    while tape.prefix + (key := f"{stem}:{repeat}") in tape.reel.asides_used:
        repeat += 1
    tape.reel.asides_used.add(tape.prefix + key)
    if record := tape.get(key):
        return recorded_reply(record)
    if run._replaying:
        raise Diverged(
            run.step, [f"(no such {call.purpose or 'model'} call)"], lines(call.messages)
        )

    async def keep(reply: Reply) -> None:
        if tape.reel.released:  # work that a tool left behind has outlived the run
            return
        cost_only = {"usage": dataclasses.asdict(reply.usage)}
        await tape.put(key, cost_only if in_tool else reply_record(reply))

    try:
        return await complete(call, keep)
    finally:
        if key not in tape:  # so that a second try takes the key that a resume will look under
            tape.reel.asides_used.discard(tape.prefix + key)
