import sys

import pytest

from benchmarks.soak.__main__ import report
from benchmarks.soak.night import Night


@pytest.mark.skipif(sys.platform != "linux", reason="The soak reads /proc.")
@pytest.mark.timeout(400)
def test_a_short_bad_night_loses_nothing_and_doubles_nothing(tmp_path):
    found = Night(tmp_path, turns=300, kills=5, seed=1).run()

    assert (found.accepted, found.kills, found.lost, found.doubled) == (300, 5, [], []), report(
        found
    )
    assert {tag.split()[0] for tag in found.effects} == {
        "turn",
        "schedule",
        "watch",
        "background",
        "report",
    }
    assert found.faults > 30 and found.setbacks and found.over_cap_usd < 0.002
