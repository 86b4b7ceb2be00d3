"""Random graphs, with cycles and routers, against a plain sequential statement of the join rule."""

import operator
import random
from collections import Counter

import pytest

from agl import END, START, Graph
from tests.graph.aids import Events, nothing

MAX_WAVES = 25


def random_shape(rng, *, cycles):
    """Nodes in the order of declaration, plain edges, and each router's targets and choices."""
    names = [f"n{i}" for i in range(rng.randint(2, 9))]
    links = {(rng.choice([START, *names[:i]]), name) for i, name in enumerate(names)}
    for _ in range(rng.randint(0, 2 * len(names))):
        low, high = sorted(rng.sample(range(len(names)), 2))
        links.add((names[low], names[high]))
    edges = [link for link in sorted(links) if link[0] == START or rng.random() < 0.65]
    routed = links - set(edges)
    for _ in range(rng.randint(1, 3) if cycles else 0):
        routed.add((rng.choice(names), rng.choice(names)))
    routes = {}
    for source in sorted({source for source, _ in routed}):
        targets = [*sorted(b for a, b in routed if a == source), END]
        choices = [rng.sample(targets, rng.randint(1, 2)) for _ in range(MAX_WAVES)]
        routes[source] = targets, choices
    rng.shuffle(names)
    return names, edges, routes


def expected_waves(names, edges, routes):
    links = {*edges, *((a, b) for a, (targets, _) in routes.items() for b in targets)}
    reaches = set(links)
    for via in names:
        reaches |= {(a, d) for a, b in reaches if b == via for c, d in reaches if c == via}

    sources = {node: {a for a, b in links if b == node} for node in names}

    def must_wait(node, other):
        alike = sources[node] == sources[other] and not {node, other} & sources[node]
        peers = alike and (node, other) in reaches
        return len(sources[node]) > 1 and other != node and (other, node) in reaches and not peers

    def goes_first(node, other):
        return must_wait(other, node) and names.index(node) < names.index(other)

    waves, visits, live = [], Counter(), {b for a, b in edges if a == START}
    while live and len(waves) < MAX_WAVES:
        wave = [
            node
            for node in names
            if node in live and all(goes_first(node, o) for o in live if must_wait(node, o))
        ]
        waves.append(wave)
        live -= set(wave)
        for node in wave:
            live |= {b for a, b in edges if a == node}
            live |= set(routes[node][1][visits[node]]) - {END} if node in routes else set()
            visits[node] += 1
    return waves, "max_steps" if live else "pass"


def build(names, edges, routes):
    def visit(name):
        async def node(state):
            return {"log": [name]}

        return node

    def router(name, choices):
        async def choose(state):
            return choices[state["log"].count(name) - 1]

        return choose

    graph = Graph(reducers={"log": operator.add}, max_waves=MAX_WAVES)
    for name in names:
        graph.node(name, visit(name))
    for source, target in edges:
        graph.edge(source, target)
    for source, (targets, choices) in routes.items():
        graph.route(source, router(source, choices), targets)
    return graph


async def test_random_graphs_run_the_waves_that_the_rule_gives():
    for seed in range(400):
        shape, events = random_shape(random.Random(seed), cycles=seed % 2), Events()

        result = await build(*shape).arun({"log": []}, plugins=events)

        assert (events.waves(), result.status) == expected_waves(*shape), seed
        assert result.path == result.state["log"] == sum(events.waves(), []), seed  # noqa: RUF017
        assert all(events.waves()), seed


async def test_with_no_cycle_a_node_runs_once_and_after_every_branch_that_leads_to_it():
    for seed in range(300):
        names, edges, routes = random_shape(random.Random(seed), cycles=False)
        events = Events()

        result = await build(names, edges, routes).arun({"log": []}, plugins=events)

        wave_of = {START: 0} | {event.node: event.wave for event in events.of("node_start")}
        chosen = [(a, b) for a, (_, choices) in routes.items() for b in choices[0] if b != END]
        taken = [(a, b) for a, b in edges + chosen if a in wave_of]
        assert sorted(result.path) == sorted({b for _, b in taken}), seed
        assert all(wave_of[a] < wave_of[b] for a, b in taken), seed


@pytest.mark.parametrize("declared", ["plan a b c review", "review c b a plan"])
def test_writers_that_a_review_sends_back_run_as_one_wave(declared):
    graph, events, verdicts = Graph(), Events(), [END, ["a", "c"]]
    for name in declared.split():
        graph.node(name, nothing)
    for writer in "abc":
        graph.edge("plan", writer).edge(writer, "review")
    graph.edge(START, "plan").route("review", lambda s: verdicts.pop(), [*"abc", END])

    assert graph.run(plugins=events).passed
    waves = [" ".join(sorted(wave)) for wave in events.waves()]
    assert waves == ["plan", "a b c", "review", "a c", "review"]


def test_thousands_of_joins_each_wait_for_their_longer_branch():
    graph, last, expected = Graph(), START, []
    for stage in range(2000):
        detour, join = f"detour {stage}", f"join {stage}"
        graph.node(join, nothing).node(detour, nothing)
        graph.edge(last, join).edge(last, detour).edge(detour, join)
        last = join
        expected += [detour, join]

    assert graph.run().path == expected
