import pytest

from box_cli import env_files
from box_client.errors import Invalid

TEXT = """# A comment
export A=plain  # and another
B = "two
lines"

C='${A} $(id)'
D=
E=café#1
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (path := tmp_path / ".env").write_text(TEXT, encoding=encoding, newline=newline)
    assert env_files.read([path]) == {
        "A": "plain",
        "B": "two\nlines",
        "C": "${A} $(id)",
        "D": "",
        "E": "café#1",
    }


@pytest.mark.parametrize("line", ["hush", 'KEY="hush', "KEY: hush", "MY KEY=hush", "=hush", "\u200bKEY=hush"])
def test_a_bad_line_is_numbered_and_not_quoted(tmp_path, line):
    (path := tmp_path / ".env").write_text(f"A=1\n\n{line}\nB=2\n")
    with pytest.raises(Invalid, match="line 3") as refusal:
        env_files.read([path])
    assert "hush" not in str(refusal.value).replace(str(path), "")
