"""Each parser reads a damaged input or refuses it with an error of ours."""

import random

import pytest

from tests.parsers import PARSERS


@pytest.mark.parametrize("name", PARSERS)
def test_spliced_inputs_keep_the_parsers_rule(name):
    check, seeds = PARSERS[name]
    chance, pieces = random.Random(name), b"".join(seeds)
    for _ in range(300):
        data = chance.choice(seeds)
        for _ in range(chance.randrange(4)):
            at, source = chance.randrange(len(data) + 1), chance.randrange(len(pieces))
            piece = pieces[source : source + chance.randrange(8)]
            data = data[:at] + piece + data[at + chance.randrange(4) :]
        check(data)
