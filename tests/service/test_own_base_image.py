"""An image of one's own that has the name of a later built-in one takes its place."""

from contextlib import closing

import pytest

from box_client import errors
from box_client.types import BuildImage
from tests.fake.host import FakeHost
from tests.support import small_image
from tests.support.fleet import Fleet
from tests.support.postgres import Postgres

NAMES = ["base", "code-interpreter"]
WHICH = "cat /which 2>/dev/null || echo $USER $PWD"


def sources(host, name):
    return [image.source for image in host.api.images() if image.name == name]


def made_of(api_host, image, **settings):
    box = api_host.create("probe", image=image, disk="10G", **settings).name
    try:
        return api_host.sh(box, WHICH)
    finally:
        api_host.api.delete(box, purge=True)


def build(host, name, mark, **fields):
    request = BuildImage(script=f"echo {mark} > /which", memory="512M", cpus=1, **fields)
    return host.api.build_image(name, request)


@pytest.mark.parametrize("name", NAMES)
def test_it_is_made_replaced_and_removed(new_host, name):
    host = new_host().start()
    assert (sources(host, name), made_of(host, name)) == (["built in"], "user /home/user")
    with pytest.raises(errors.Invalid, match="built in, and cannot be removed"):
        host.api.remove_image(name)

    build(host, name, "first")
    host.stop()
    host.start()
    assert (sources(host, name), made_of(host, name.upper())) == (["debian"], "first")
    with pytest.raises(errors.Invalid) as unknown:
        host.create("none", image="missing")
    assert str(unknown.value).count(name) == 1

    with pytest.raises(errors.NameTaken, match="--replace"):
        build(host, name, "second")
    build(host, name, "second", image=name, replace=True)
    assert (sources(host, name), made_of(host, name)) == ([name], "second")

    host.api.remove_image(name)
    assert (sources(host, name), made_of(host, name)) == (["built in"], "user /home/user")


@pytest.mark.parametrize("name", ["debian", "debian-systemd"])
def test_the_first_built_in_names_stay_reserved(host, name):
    with pytest.raises(errors.NameTaken, match="built-in"):
        build(host, name, "mine", replace=True)


def test_a_disk_too_small_for_a_built_in_image_is_refused(host):
    assert {image.name: image.min_disk for image in host.api.images()}["code-interpreter"] == 4 << 30
    with pytest.raises(errors.Invalid, match="code-interpreter needs a disk of at least 4"):
        host.create("cramped", image="code-interpreter", disk="2G")


def test_in_a_fleet_it_takes_that_place_on_every_host(tmp_path, s3):
    with closing(Postgres()) as postgres, closing(Fleet(tmp_path, FakeHost, postgres.start(), s3)) as fleet:
        a, b = fleet.start("a", "b")
        assert made_of(a, "base", host="b") == "user /home/user"
        with pytest.raises(errors.Invalid, match="built in, and cannot be removed"):
            b.api.remove_image("base")

        build(a, "base", "first")
        assert (sources(b, "base"), made_of(a, "base", host="b")) == (["debian"], "first")
        with pytest.raises(errors.NameTaken, match="--replace"):
            b.api.import_image("base", small_image.archive())
        build(b, "base", "second", replace=True)
        assert made_of(b, "base", host="a") == "second"

        a.api.remove_image("base")
        assert (made_of(b, "base", host="b"), sources(b, "base")) == ("user /home/user", ["built in"])
