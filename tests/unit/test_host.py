import pytest

from box_hypervisor.errors import NoKvm
from box_hypervisor.network.policy import as_seen_from_guest
from box_hypervisor.qemu.host import require_kvm


def test_kvm_needs_both_the_cpu_flag_and_the_device(tmp_path):
    device = tmp_path / "kvm"
    with pytest.raises(NoKvm, match="modprobe kvm_amd"):
        require_kvm(["svm"], str(device))
    device.touch()
    with pytest.raises(NoKvm, match="neither vmx nor svm"):
        require_kvm(["fpu"], str(device))
    require_kvm(["vmx"], str(device))


def test_a_mirror_on_the_hosts_loopback_is_reached_at_the_gateway():
    assert as_seen_from_guest("http://localhost:3142/debian") == "http://10.0.2.2:3142/debian"
    assert as_seen_from_guest("https://mirror.test/simple") == "https://mirror.test/simple"
