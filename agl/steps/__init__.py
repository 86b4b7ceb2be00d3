"""What each box of the loop does: hooks, journaling, threads and streaming all live here."""

from agl.steps.act import act
from agl.steps.evaluate import Evaluator, evaluate, review
from agl.steps.life import Brief, LoopLife
from agl.steps.think import gather_tools, think

__all__ = ["Brief", "Evaluator", "LoopLife", "act", "evaluate", "gather_tools", "review", "think"]
