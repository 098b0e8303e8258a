"""The choice of KVM, and what may resume on it. KVM is only pretended here: the lab has the real one."""

import dataclasses
import os

import pytest

from box_app.config import settings
from box_app.host import accelerator
from box_client.errors import Invalid
from box_hypervisor.driver import Shape
from box_hypervisor.errors import NoKvm
from box_hypervisor.qemu import command_line, fingerprints, host
from tests.support.qemu_stand_in import QemuStandIn

SHAPE = Shape(1 << 30, 2)
PLATFORM = host.Platform(
    version="QEMU emulator version 7.2.21 (Debian 1:7.2+dfsg-7+deb12u17)",
    firmware_digest="f" * 64,
    accelerator="kvm",
    cpu="AMD EPYC",
    cpu_flags="fpu svm avx2",
    features=("avx2", "fpu", "mds-no"),
    nesting_features=("npt", "svm"),
)
# What version 0.1 wrote for that shape and platform.
FIRST_FORMAT = "cb57923860e82c2db328ffb2dd076ea4"
UPDATED = dataclasses.replace(
    PLATFORM,
    version="QEMU emulator version 7.2.22 (Debian 1:7.2+dfsg-7+deb12u18)",
    firmware_digest="e" * 64,
    cpu_flags="fpu svm avx2 ibpb_exit_to_user",
    features=("avx2", "fpu", "sbpb"),
)


@pytest.fixture
def qemu(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("BOX_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("BOX_HOME", str(tmp_path))
    monkeypatch.setenv("BOX_CACHE", str(tmp_path / "cache"))
    qemu = QemuStandIn(tmp_path / "qemu")
    qemu.install(kvm="pretended")
    monkeypatch.setenv("PATH", qemu.path)
    monkeypatch.setattr(host, "require_kvm", lambda flags: None)
    return qemu


def test_kvm_that_stops_working_is_never_replaced_by_emulation(qemu):
    qemu.install(kvm="broken")
    assert accelerator.open_driver(settings.load({})).accelerator == "tcg"
    qemu.install(kvm="pretended")
    driver = accelerator.open_driver(settings.load({}))
    assert driver.accelerator == "kvm"

    qemu.install(kvm="broken")
    with pytest.raises(NoKvm):
        driver.fingerprint(SHAPE)
    with pytest.raises(Invalid, match=r"has run on KVM.*failed to initialize kvm.*BOX_ACCELERATOR=tcg"):
        accelerator.open_driver(settings.load({}))


def test_a_home_knows_a_fingerprint_of_the_first_format_after_an_update(qemu):
    found = accelerator.open_driver(settings.load({})).host
    assert "svm" in found.nesting_features and "svm" not in found.features
    hardware = command_line.hardware(found, nested := dataclasses.replace(SHAPE, nested=True))
    saved = fingerprints._digest(
        [found.version, found.firmware_digest, f"{found.cpu} {found.cpu_flags}", *hardware]
    )
    qemu.install(kvm="pretended", revision="+security")
    assert accelerator.open_driver(settings.load({})).fit(SHAPE, saved) == nested


def test_a_guest_that_was_saved_with_svm_keeps_it_for_as_long_as_its_processes():
    shape = fingerprints.fit(UPDATED, SHAPE, FIRST_FORMAT, [PLATFORM])
    assert "host" in command_line.hardware(UPDATED, shape)
    assert fingerprints.fit(UPDATED, SHAPE, fingerprints.of(UPDATED, shape), []) == shape
    without_nesting = dataclasses.replace(UPDATED, nesting_features=())
    assert fingerprints.fit(without_nesting, SHAPE, FIRST_FORMAT, [PLATFORM]) is None


def test_a_security_update_strands_no_guest():
    assert fingerprints.fit(UPDATED, SHAPE, fingerprints.of(PLATFORM, SHAPE), []) == SHAPE


@pytest.mark.parametrize("change", [{"features": ("fpu",)}, {"cpu": "Intel Xeon"}, {"accelerator": "tcg"}])
def test_a_guest_does_not_resume_on_a_lesser_or_another_cpu(change):
    other = dataclasses.replace(PLATFORM, **change)
    for saved in (fingerprints.of(PLATFORM, SHAPE), FIRST_FORMAT):
        assert fingerprints.fit(PLATFORM, SHAPE, saved, [])
        assert fingerprints.fit(other, SHAPE, saved, [PLATFORM]) is None
