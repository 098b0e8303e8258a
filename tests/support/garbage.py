"""Seeded garbage for parsers, and a bound on the memory that they may use."""

import contextlib
import json
import tracemalloc

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

MIB = 1 << 20
EDGES = [0, 1, -1, 255, 256, 2**16, 2**31 - 1, 2**31, 2**32 - 1, 2**40, 2**63 - 1, 2**63, 2**64 - 1]
ODD_TEXT = [
    "",
    "\0",
    "../..",
    "x" * 5000,
    "0001-01-01T00:00:00+23:59",
    "9999-12-31T23:59:59-23:59",
    "\x1b[2J",
]

json_values = st.recursive(
    st.sampled_from([*EDGES, *ODD_TEXT, None, True, 1e308, -0.5]) | st.text(max_size=10),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=4,
)


def seeded(examples):
    return settings(
        max_examples=examples, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
    )


@contextlib.contextmanager
def within(memory):
    """Counts what Python allocates, even if the block raises."""
    tracemalloc.start()
    try:
        yield
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak <= memory


@st.composite
def mutated(draw, valid, places=None):
    """The bytes, with a few overwritten, cut out, repeated or put in; sometimes none of them."""
    data = bytearray(valid)
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.sampled_from(places) if places else st.integers(0, len(data)))
        change = draw(st.sampled_from(["number", "number", "bytes", "bytes", "cut", "repeat", "end", "all"]))
        if change == "number":
            width, order = draw(st.sampled_from([1, 2, 4, 8])), draw(st.sampled_from(["big", "little"]))
            data[at : at + width] = (draw(st.sampled_from(EDGES)) % 256**width).to_bytes(width, order)
        elif change == "bytes":
            new = draw(st.binary(min_size=1, max_size=4))
            data[at : at + len(new)] = new
        elif change == "cut":
            del data[at : at + draw(st.integers(1, 20))]
        elif change == "repeat":
            data[at:at] = data[at : at + draw(st.integers(1, 20))] * draw(st.sampled_from([1, 2, 2000]))
        elif change == "end":
            del data[at:]
        else:
            data[:] = draw(st.binary(max_size=400))
    return bytes(data)


@st.composite
def _reshaped(draw, valid):
    document = json.loads(valid)

    def slots(value):
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            yield value, key
            yield from slots(value[key])

    if found := list(slots(document)):
        holder, key = found[draw(st.integers(0, len(found) - 1))]
        old, change = holder[key], draw(st.sampled_from(["alike", "alike", "other", "drop", "rename"]))
        if change == "alike" and isinstance(old, int | float | str):
            holder[key] = draw(st.sampled_from(ODD_TEXT if isinstance(old, str) else EDGES))
        elif change == "drop":
            del holder[key]
        elif change == "rename" and isinstance(holder, dict):
            holder[str(draw(st.sampled_from(EDGES + ODD_TEXT)))] = holder.pop(key)
        else:
            holder[key] = draw(json_values)
    return json.dumps(document).encode()


def mutated_json(valid):
    """Damaged as bytes, or still JSON with one thing wrong, or nested without end."""
    deep = st.sampled_from([b"[", b'{"x":']).map(lambda opening: b'{"x":' + opening * 20_000)
    return st.one_of(_reshaped(valid), mutated(valid), deep)
