import pytest

from box_app.runtime.variables import Expansion
from box_cli import env_files
from box_client.errors import Invalid
from box_client.types import BoxSettings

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
    assert env_files.settings([path], {})["env"] == {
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
        env_files.settings([path], {})
    assert "hush" not in str(refusal.value).replace(str(path), "")


def expand(tmp_path, text, **given):
    (path := tmp_path / ".env").write_text(text)
    settings = BoxSettings(**env_files.settings([path], given))
    return Expansion(settings, {"PATH": "/bin", "EMPTY": "", "PRICE": "$PATH"}.get).env


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("$PATH:/opt/bin", "/bin:/opt/bin"),
        ('"${PATH}x $EARLIER" # $NOT', "/binx 1/bin"),
        ("'$PATH ${PATH} $$'", "$PATH ${PATH} $$"),
        (r'"\$PATH \\$PATH"', r"$PATH \/bin"),
        ("$$PATH $$$PATH", "$PATH $/bin"),
        ("5$ $1 $(id) {a} $", "5$ $1 $(id) {a} $"),
        ("$PRICE", "$PATH"),
        ("${CALLERS}", ""),
        ("$KEY:/lib", ":/lib"),
        ("${EMPTY:-a}${EMPTY-b}${CALLERS-c}${PATH:-$NOT}", "ac/bin"),
        ("${EMPTY:+a}${EMPTY+b}${CALLERS+c}${PATH:?d}", "b/bin"),
        ("${CALLERS:-${EMPTY:-$PATH}/x}}", "/bin/x}"),
    ],
)
def test_a_value_is_expanded_as_compose_does(tmp_path, monkeypatch, value, expected):
    monkeypatch.setenv("CALLERS", "leaked")
    assert expand(tmp_path, f"EARLIER=1$PATH\nKEY={value}\n")["KEY"] == expected


def test_what_is_given_beside_a_file_wins_and_can_be_named_in_it(tmp_path):
    assert expand(tmp_path, "A=file\nB=$A${PATH-none}\n", A="$given", PATH=None) == {
        "A": "$given",
        "B": "$givennone",
        "PATH": None,
    }


@pytest.mark.parametrize(
    "value", ["a$hush", "${hush", "${A:-hush", "${PATH/hush/b}", "${EMPTY:?hush}", "${A:-" * 2000]
)
def test_a_reference_that_cannot_be_expanded_is_refused_and_not_quoted(tmp_path, value):
    with pytest.raises(Invalid, match="KEY") as refusal:
        expand(tmp_path, f"KEY={value}\n")
    assert "hush" not in str(refusal.value)


def test_lines_that_each_double_a_value_are_refused(tmp_path):
    with pytest.raises(Invalid, match="100 KiB"):
        expand(tmp_path, "A=x\n" + "A=$A$A\n" * 100)
