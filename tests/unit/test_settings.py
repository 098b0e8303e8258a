import os

import pytest

from box_app.config import settings
from box_client.errors import Invalid


@pytest.fixture
def config(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("BOX_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("BOX_HOME", str(tmp_path))
    return tmp_path / "config.toml"


def test_a_flag_beats_a_variable_which_beats_the_file_which_beats_the_default(config, monkeypatch):
    assert settings.load({}).listen == ("127.0.0.1", 7070)
    config.write_text('listen = "[::1]:1"')
    assert settings.load({}).listen == ("::1", 1)
    monkeypatch.setenv("BOX_LISTEN", "2")
    assert settings.load({}).listen == ("127.0.0.1", 2)
    assert settings.load({"listen": "0.0.0.0:3"}).listen == ("0.0.0.0", 3)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_file_is_read_as_editors_save_it(config, encoding):
    config.write_bytes('# mine\r\n\r\nbucket = "sauvegardé"  # beside this file\r\n'.encode(encoding))
    assert settings.load({}).bucket.folder == config.parent / "sauvegardé"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('buckit = "x"', "Did you mean bucket"),
        ("listen = 127.0.0.1:7070", "not valid TOML"),
        ('listen = "127.0.0.1:99999"', "listen in .* is not an address"),
        ('bucket = "https://host/bucket"', "AWS_ENDPOINT_URL"),
        ("memory_limit = 8", "not a size"),
        ('passphrase = ""', "is empty"),
        ("cache = true", "in quotes"),
    ],
)
def test_a_mistake_in_the_file_is_named(config, text, cause):
    config.write_text(text)
    with pytest.raises(Invalid, match=cause):
        settings.load({})


def test_a_misspelt_variable_gets_a_warning(config, monkeypatch):
    monkeypatch.setenv("BOX_BUCKIT", "x")
    assert settings.unknown_variables() == ["BOX_BUCKIT is not a setting of Box. Did you mean BOX_BUCKET?"]
