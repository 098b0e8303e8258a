import asyncssh
import pytest

from box_app.identity import keys
from box_client.errors import Invalid

KEY = asyncssh.generate_private_key("ssh-ed25519", comment="zoë at work")
LINE = KEY.export_public_key().decode().strip()


@pytest.mark.parametrize(
    "text",
    [
        LINE,
        f"\ufeff# mine\r\n\r\n  {LINE}  \r\n",
        LINE.replace(" ", "\t", 1),
        KEY.export_public_key("rfc4716").decode(),
    ],
    ids=["one line", "from Windows", "with a tab", "RFC 4716"],
)
def test_keys_are_read_as_people_save_them(text):
    (record,) = keys.parse(text)
    assert (record.fingerprint, record.line) == (KEY.get_fingerprint(), LINE)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (KEY.export_private_key().decode(), "private key"),
        (f"{LINE}\n\n{LINE[:40]}", "Line 3 is not a public key"),
        (f'command="backup" {LINE}', "would not enforce"),
        ("# nothing\n", "no key"),
    ],
    ids=["private", "cut short", "options", "empty"],
)
def test_a_doubtful_file_is_refused_whole(text, cause):
    with pytest.raises(Invalid, match=cause):
        keys.parse(text)
