from types import SimpleNamespace

from box_hypervisor.driver import Shape
from box_hypervisor.qemu import command_line


def test_a_guest_of_kvm_cannot_run_guests():
    arguments = command_line.hardware(SimpleNamespace(accelerator="kvm"), Shape(1 << 30, 2))
    assert {"vmx=off", "svm=off"} <= set(arguments[arguments.index("-cpu") + 1].split(","))
