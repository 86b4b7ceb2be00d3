"""An article pipeline: plan, three writers at once, a join, and a review that can send it back.

python examples/article.py "Why there are two tides a day"
agl viz traces/run.jsonl --open
"""

import sys

from pydantic import BaseModel

from agl import END, LLM, START, Graph, Loop, check, default_plugins
from agl.std_tools import calc

SECTIONS = ("opening", "evidence", "outlook")
MAX_ROUNDS = 3


class Review(BaseModel):
    approved: bool
    notes: str


llm = LLM()
planner = Loop(llm, name="planner", system="You plan short articles, in a few bullet points.")
writer = Loop(
    llm,
    [calc],
    name="writer",
    system="You write one section of an article, as plain prose. Check any arithmetic with calc.",
    evaluate=check(lambda text: len(text.split()) <= 120 or "Keep it to 120 words."),
)
editor = Loop(
    llm,
    name="editor",
    system="You approve an article that is clear and consistent, or say what to fix.",
    output_type=Review,
)


def assemble(state):
    body = "\n\n".join(state[section] for section in SECTIONS)
    return {"article": f"# {state['topic']}\n\n{body}\n", "rounds": state["rounds"] + 1}


def after_review(state):
    if state["review_run"]["status"] != "pass":
        return "give up"
    if state["review_parsed"]["approved"]:
        return "approved"
    return "revise" if state["rounds"] < MAX_ROUNDS else "give up"


graph = Graph("article")
graph.node("plan", planner.as_node("Plan an article: {topic}\nReview: {review}", out="outline"))
graph.edge(START, "plan")
for section in SECTIONS:
    graph.node(section, writer.as_node(f"Write the {section} of:\n{{outline}}", out=section))
    graph.edge("plan", section).edge(section, "assemble")
graph.node("assemble", assemble).edge("assemble", "review")
graph.node("review", editor.as_node("Review this:\n{article}", out="review"))
graph.route("review", after_review, {"approved": END, "revise": "plan", "give up": END})

if __name__ == "__main__":
    topic = " ".join(sys.argv[1:]) or "Why there are two tides a day"
    result = graph.run(
        {"topic": topic, "review": "none yet", "rounds": 0}, plugins=default_plugins()
    )
    print(result.state.get("article", ""))
    if not result.passed:
        sys.exit(f"The pipeline ended as {result.status}. {result.error or 'See the trace.'}")
    if after_review(result.state) != "approved":
        sys.exit(f"The editor still objects: {result.state['review']}")
