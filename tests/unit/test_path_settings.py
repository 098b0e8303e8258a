import os

import pytest

from box_app.config import settings
from box_client import local
from box_client.errors import Invalid

SLIPS = [
    ("s3:/b/p", "URL"),
    ("s3:b/p", "URL"),
    ("s3//b/p", "URL"),
    ("minio.example.com:9000/b", "URL"),
    ("$HOME/b", "variable"),
    ("/mnt/${USER}/b", "variable"),
    ("~nobody-at-all/b", "no known user"),
    ("'/mnt/b'", "quotes"),
]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("BOX_", "AWS_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("BOX_HOME", str(tmp_path))
    return tmp_path


@pytest.fixture(params=["file", "variable", "flag"])
def load(request, home, monkeypatch):
    def load(key, text):
        if request.param == "file":
            (home / "config.toml").write_text(f'{key} = "{text}"')
        elif request.param == "variable":
            monkeypatch.setenv(f"BOX_{key.upper()}", text)
        return settings.load({key: text} if request.param == "flag" else {})

    return load


@pytest.mark.parametrize("key", ["bucket", "cache", "tls_cert", "tls_key"])
def test_a_slip_in_a_path_is_named(load, key):
    for text, slip in SLIPS:
        with pytest.raises(Invalid, match=f"(?i){key.replace('_', '.')}.*{slip}"):
            load(key, text)


def test_a_slip_in_box_home_is_named(monkeypatch):
    for text, slip in SLIPS:
        monkeypatch.setenv("BOX_HOME", text)
        with pytest.raises(Invalid, match=f"BOX_HOME.*{slip}"):
            local.home()


def test_a_mistyped_bucket_url_gets_the_right_spelling(load):
    for text in ("s3:/b/p", "s3://$BUCKET/p"):
        with pytest.raises(Invalid, match="s3://BUCKET/PREFIX"):
            load("bucket", text)


def test_a_folder_with_an_odd_name_can_be_given_in_full(load, home):
    (odd := home / "s3:" / "$HOME").mkdir(parents=True)
    assert load("bucket", str(odd)).bucket.folder == odd


def test_a_tilde_and_a_bucket_url_are_understood(load, home, monkeypatch):
    monkeypatch.setenv("HOME", str(home))
    assert load("bucket", "~/b").bucket.folder == home / "b"
    assert load("bucket", "s3://bb/p/").bucket.url == "s3://bb/p"


@pytest.mark.parametrize("endpoint", ["s3.example.com", "https:/s3.example.com", "https://$HOST"])
def test_an_endpoint_that_is_no_url_is_named(monkeypatch, endpoint):
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    with pytest.raises(Invalid, match="AWS_ENDPOINT_URL"):
        settings.load({"bucket": "s3://bb/p"})
