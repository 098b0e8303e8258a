from hypothesis import given
from hypothesis import strategies as st

from box_hypervisor.network.handshakes import Syn
from tests.support.garbage import seeded

GUEST, GATEWAY, ELSEWHERE = bytes([10, 0, 2, 15]), bytes([10, 0, 2, 2]), bytes([127, 0, 0, 1])


def test_a_valid_packet_is_understood():
    header = bytes(12) + b"\x50" + bytes(7)
    assert Syn.parse(b"\x45" * 12 + GUEST + ELSEWHERE + header).header == header


@seeded(300)
@given(
    start=st.binary(max_size=12),
    source=st.sampled_from([GUEST, GATEWAY, ELSEWHERE]),
    rest=st.binary(min_size=20, max_size=104),
)
def test_only_a_whole_header_from_the_guests_network_is_ever_sent_again(start, source, rest):
    if syn := Syn.parse(start.ljust(12, b"\x45") + source + rest):
        assert syn.source.packed == GUEST
        assert len(syn.header) == (syn.header[12] >> 4) * 4 >= 20
