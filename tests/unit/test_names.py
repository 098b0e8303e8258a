"""The registry's indexes, against plain walks."""

import itertools
import random
from datetime import UTC, datetime, timedelta

from box_app.boxes.names import Names, Timeline, spans
from box_app.identity.callers import covers
from box_storage.archive.access import Scope

WORDS = ["".join(each) for size in (1, 2, 3) for each in itertools.product("a-0z", repeat=size)]


def test_a_page_is_what_a_walk_through_all_names_would_give():
    chance = random.Random(1)
    for _ in range(2000):
        present = chance.sample(WORDS, 50)
        patterns = [
            word + chance.choice(["", "*"]) for word in chance.sample(WORDS[:30], chance.randint(0, 5))
        ]
        scope = Scope(boxes=chance.choice([None, ["*", *patterns], patterns, patterns]))
        prefix, after = (chance.choice(["", "", "é", "~", *chance.sample(WORDS[:30], 3)]) for _ in range(2))
        limit = chance.choice([None, 1, 7])
        walked = [name for name in sorted(present) if covers(scope, name) and name.startswith(prefix)]
        walked = [name for name in walked if name > after]
        wanted = spans(scope.boxes, prefix, after)
        assert Names(present).within(wanted, limit) == walked[:limit]
        assert Names(present).count(wanted) == len(walked)


def test_a_timeline_stays_in_order_as_times_come_go_and_tie():
    chance, start = random.Random(2), datetime.now(UTC)
    moments = [start + timedelta(seconds=each) for each in range(5)]
    times = {name: chance.choice(moments) for name in chance.sample(WORDS, 40)}
    timeline = Timeline(dict(times))
    for _ in range(1000):
        name, moment = chance.choice(WORDS), chance.choice([None, *moments])
        timeline.set(name, moment)
        times[name] = moment
        in_order = sorted((moment, name) for name, moment in times.items() if moment)
        assert list(timeline) == [name for _, name in in_order]
        assert timeline.until(moments[2]) == [name for moment, name in in_order if moment <= moments[2]]


def test_a_slip_is_found_among_many_names_of_which_few_are_looked_at():
    present, looked_at = {"website", *(f"copy-{number}" for number in range(5000))}, []
    names = Names(present)

    def is_allowed(name):
        looked_at.append(name)
        return True

    for slip in ("ebsite", "ewbsite", "aebsite", "awebsite", "webseight"):
        looked_at.clear()
        assert names.closest(slip, present, is_allowed) == "website"
        assert len(looked_at) < 200
    assert names.closest("ebsite", present, lambda name: name != "website") is None
