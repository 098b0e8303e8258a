from ipaddress import IPv4Address

import pytest

from box_hypervisor.network.policy import as_seen_from_guest, is_public
from box_hypervisor.qemu.host import choose_accelerator


def test_kvm_needs_both_the_cpu_flag_and_the_device(tmp_path):
    device = tmp_path / "kvm"
    assert choose_accelerator(["svm"], str(device)) == "tcg"
    device.touch()
    assert choose_accelerator(["fpu"], str(device)) == "tcg"
    assert choose_accelerator(["vmx"], str(device)) == "kvm"


@pytest.mark.parametrize(
    "address",
    [
        "127.0.0.1",
        "0.0.0.0",
        "10.0.0.1",
        "172.16.0.1",
        "192.168.0.1",
        "169.254.0.1",
        "100.64.0.1",
        "224.0.0.1",
        "192.0.0.9",
    ],
)
def test_special_addresses_are_not_public(address):
    assert not is_public(IPv4Address(address))
    assert is_public(IPv4Address("11.0.0.1"))


def test_a_mirror_on_the_hosts_loopback_is_reached_at_the_gateway():
    assert as_seen_from_guest("http://localhost:3142/debian") == "http://10.0.2.2:3142/debian"
    assert as_seen_from_guest("https://mirror.test/simple") == "https://mirror.test/simple"
