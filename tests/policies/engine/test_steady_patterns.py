"""No steady pattern costs much more than going direct, and the books say what really happened."""

import pytest

from tests.support.patterns import NAMES, Pattern, play
from tests.support.rig import Rig


@pytest.mark.parametrize("cache", ["none", "automatic", "breakpoints", "markers"])
@pytest.mark.parametrize("name", NAMES)
async def test_thirty_repeats_lose_next_to_nothing(name, cache):
    for seed in range(8):
        rig, pattern = Rig(cache), Pattern(name, seed)
        rig.cheap_model, rig.model_info = None, rig.strong
        await play(rig, pattern)
        assert rig.percent_saved >= -1.5, pattern
        assert rig.percent_claimed == pytest.approx(rig.percent_saved, abs=2), pattern
