"""The code interpreter's server in a real box, spoken to on its socket."""

import base64
import contextlib
import json
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from box_client.types import Fork
from tests.support.waiting import until

pytestmark = pytest.mark.heavy(seconds=150)

LAUNCHER, SOCKET = "/.box/lib/interpreter", "/dev/shm/box-interpreter/socket"
SERVERS = "pgrep -f 'box_interpreter[.]launcher'"
AWKWARD = "a'b\"c\\ $(exit) `x`\t\né\U0001f600"


def no_constant(name):
    raise AssertionError(f"{name} is not JSON")


class Call:
    def __init__(self, path, request):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(300)
            connection.connect(path)
            connection.sendall(
                request if isinstance(request, bytes) else json.dumps(request).encode() + b"\n"
            )
            self.file = connection.makefile("rb")
        self.lines = []

    def read_until(self, kind):
        for line in self.file:
            assert len(line) <= 16 << 20
            self.lines.append(json.loads(line.decode(), parse_constant=no_constant))
            if self.lines[-1]["type"] == kind:
                return self
        raise AssertionError(f"no {kind} in {self.lines}")

    def finish(self):
        with self.file:
            return self.read_until("done")

    def leave(self):
        self.file.close()

    def all(self, kind):
        return [line for line in self.lines if line["type"] == kind]

    def text(self, stream):
        return "".join(line["text"] for line in self.all(stream))

    @property
    def error(self):
        (error,) = self.all("error")
        return error

    @property
    def formats(self):
        assert not self.all("error"), self.lines
        (formats,) = [result["formats"] for result in self.all("result") if result["is_main"]]
        return formats

    @property
    def value(self):
        return self.formats["text/plain"]


class Interpreter:
    def __init__(self, host, box, path):
        self.host, self.box, self.path = host, box, path

    def sh(self, command):
        return self.host.sh(self.box, command)

    def ask(self, op, **fields):
        with Call(self.path, {"op": op, **fields}).file as file:
            return json.loads(file.readline())

    def create(self, **fields):
        (context,) = self.ask("create", **fields)["contexts"]
        return context["id"]

    def start(self, code, **fields):
        return Call(self.path, {"op": "run", "code": code, **fields}).read_until("accepted")

    def run(self, code, **fields):
        return self.start(code, **fields).finish()


@contextlib.contextmanager
def reaching(host, box):
    host.sh(box, [LAUNCHER])
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/socket"
        with subprocess.Popen(host.ssh_argv(box, options=["-N", "-L", f"{path}:{SOCKET}"])) as ssh:
            try:
                until(Path(path).exists, "ssh forwards the socket")
                yield Interpreter(host, box, path)
            finally:
                ssh.terminate()


@pytest.fixture(scope="module")
def box(host):
    yield host.create("interpreting", image="code-interpreter", disk="4G", memory="1G").name
    host.api.delete("interpreting", purge=True)


@pytest.fixture
def server(host, box):
    with reaching(host, box) as interpreter:
        yield interpreter


def test_launchers_leave_one_server_and_replace_a_killed_one(host, box):
    at_once = f"for _ in 1 2 3; do {LAUNCHER} || echo failed & done | cat"
    assert host.sh(box, at_once) == ""
    (first,) = host.sh(box, SERVERS).split()
    host.sh(box, f"kill -9 {first}; while test -e /proc/{first}/fd/0; do sleep 0.1; done")
    with reaching(host, box) as server:
        python = {"id": "python", "language": "python", "cwd": "/home/user"}
        assert server.ask("list") == {"type": "accepted", "contexts": [python]}
    assert host.sh(box, f"stat -c %a {Path(SOCKET).parent}; {SERVERS} | wc -l").split() == ["700", "1"]


def test_bad_requests_are_refused_with_the_cause(server):
    for op, fields, code, cause in [
        ("run", {"code": "1", "context": "gone"}, "ENOENT", "no context 'gone'"),
        ("restart", {"context": "gone"}, "ENOENT", "no context 'gone'"),
        ("run", {"code": "1", "language": "COBOL"}, "EINVAL", "bash, javascript, python, typescript"),
        ("create", {"cwd": "missing"}, "EINVAL", "/home/user/missing"),
        ("run", {"code": "1", "env": {"A=B": "c"}}, "EINVAL", "'A=B'"),
        ("run", {"code": 1}, "EINVAL", "code must be a string"),
        ("dance", {}, "EINVAL", "op is one of"),
    ]:
        refusal = server.ask(op, **fields)
        assert (refusal["type"], refusal["code"]) == ("refused", code) and cause in refusal["message"]
    assert "not JSON" in Call(server.path, b"{\n").read_until("refused").lines[0]["message"]
    for op in ("restart", "remove"):
        assert server.ask(op, context="typescript")["contexts"][0]["language"] == "typescript"


def test_python_keeps_its_variables_and_reports_output_and_errors(server):
    first = server.run("import os, sys\nx = 6\nprint('out')\nprint('err', file=sys.stderr)\nx * 7")
    assert [line["type"] for line in first.lines] == [
        "accepted",
        "count",
        "stdout",
        "stderr",
        "result",
        "done",
    ]
    assert (first.text("stdout"), first.text("stderr"), first.value) == ("out\n", "err\n", "42")
    second = server.run("os.system('echo child'); print(x, end='')", language="PYTHON")
    assert second.text("stdout") == "child\n6"
    assert second.all("count")[0]["count"] == first.all("count")[0]["count"] + 1
    error = server.run("raise ValueError('bad \\ud800')").error
    assert (error["name"], error["value"]) == ("ValueError", "bad ?")
    assert "raise ValueError" in error["traceback"] and "\x1b" not in error["traceback"]
    assert server.run("input()").error["name"] == "StdinNotImplementedError"
    assert server.run(f"len('{'x' * (2 << 20)}')").value == str(2 << 20)
    assert server.run("[name for name in ('pandas', 'matplotlib') if name in sys.modules]").value == "[]"


def test_values_have_e2bs_formats(server):
    assert server.run("'a \"b\"'").formats == {"text/plain": 'a "b"'}
    assert server.run("{'a': [1, float('nan')]}").formats["application/json"] == {"a": [1, None]}
    assert list(server.run("[object()]").formats) == ["text/plain"]
    frame = "import pandas as pd; pd.DataFrame({'a': [1.5, None], 'b': pd.to_datetime(['2020-01-02', None])})"
    formats = server.run(frame).formats
    assert formats["e2b/data"] == {"a": [1.5, None], "b": ["2020-01-02T00:00:00", None]}
    assert "<table" in formats["text/html"]
    assert "e2b/data" not in server.run("pd.DataFrame({'a': range(100_001)})").formats
    image = server.run("from PIL import Image; Image.new('RGB', (9, 9))").formats["image/png"]
    plot = "import matplotlib.pyplot as plt; plt.bar(['a', 'b'], [3, 4]); plt.show()"
    (figure,) = server.run(plot).all("result")
    for png in (image, figure["formats"]["image/png"]):
        assert base64.b64decode(png, validate=True).startswith(b"\x89PNG")
    chart = figure["formats"]["e2b/chart"]
    assert (figure["is_main"], chart["type"], chart["elements"][0]["value"]) == (False, "bar", 3)


def test_a_format_that_is_too_large_is_left_out(server):
    call = server.run("display({'text/plain': 'small', 'text/html': 'x' * (16 << 20)}, raw=True)")
    assert call.all("result")[0]["formats"] == {"text/plain": "small"}
    assert "text/html was left out" in call.text("stderr")


def test_a_slow_client_holds_up_the_cell_and_loses_nothing(server):
    code = "for n in range(400): print(str(n % 10) * 99_999); open('/dev/shm/printed', 'w').write(str(n))"
    call, seen = server.start(code).read_until("stdout"), []

    def has_stalled():
        seen.append(server.sh("cat /dev/shm/printed; echo ."))
        return seen[-5:] == seen[-1:] * 5

    until(has_stalled, "the cell waits for the client")
    assert seen[-1] != "399."
    assert call.finish().text("stdout") == "".join(f"{str(n % 10) * 99_999}\n" for n in range(400))


@pytest.mark.parametrize(
    ("language", "show"),
    [
        ("python", "import os; print(*(os.environ.get(name, '-') for name in 'ABC'))"),
        ("js", "console.log(...[...'ABC'].map((name) => process.env[name] ?? '-'))"),
        ("bash", 'printf "%s\\n" "${A--} ${B--} ${C--}"'),
    ],
    ids=["python", "js", "bash"],
)
def test_variables_hold_for_a_run_or_follow_the_box(server, language, show):
    calls = [
        server.run(show, language=language, box_env={"A": "box", "B": "box"}),
        server.run(show, language=language, box_env={"A": "box", "B": "box"}, env={"A": AWKWARD, "C": "run"}),
        server.run(show, language=language, box_env={"A": "box", "B": "box"}),
        server.run(show, language=language, box_env={"A": "fork"}),
    ]
    said = ["box box -\n", f"{AWKWARD} box run\n", "box box -\n", "fork - -\n"]
    assert [call.text("stdout") + call.text("stderr") for call in calls] == said
    counts = [call.all("count")[0]["count"] for call in calls]
    assert counts == list(range(counts[0], counts[0] + 4))


def test_javascript_is_as_nodes_users_expect(server):
    def run(code):
        return server.run(code, language="javascript")

    assert run("const n: number = await Promise.resolve(6); ({ n })").formats["application/json"] == {"n": 6}
    assert run("import fs from 'fs'; fs.realpathSync('.') + require('path').sep + n").value == "/home/user/6"
    loud = run("""for (let i = 0; i < 300; i++) console.log(i); console.error("err");
        process.stdout.write("raw ");
        require("child_process").execSync("echo child", { stdio: "inherit" }); "x".repeat(1 << 20)""")
    assert loud.text("stdout") == "".join(f"{i}\n" for i in range(300)) + "raw child\n"
    assert (loud.text("stderr"), len(loud.value)) == ("err\n", 1 << 20)

    server.sh("""mkdir -p node_modules/{old,new}; echo 'module.exports = 1' > node_modules/old/index.js
        cd node_modules/new; echo 'export default 2' > main.js
        echo '{"name": "new", "type": "module", "exports": {"import": "./main.js"}}' > package.json""")
    assert run("import one from 'old'; import two from 'new'; require('old') + one + two").value == "4"

    assert run("null.x").error["name"] == "TypeError"
    syntax = run("1;\n1 +* 2").error
    assert syntax["name"] == "SyntaxError" and "line 2" in syntax["value"]
    late = run(
        "setTimeout(() => { throw new Error('late') }); await new Promise((r) => setTimeout(r, 50)); 1"
    )
    assert late.value == "1" and "late" in late.text("stderr")
    server.start("console.log('spinning'); while (true);", language="js").read_until("stdout").leave()
    assert run("n").value == "6"


def test_leaving_interrupts_the_cell_and_drops_a_waiting_run(server):
    running = server.start("import time; step = 1; print('begun'); time.sleep(999)").read_until("stdout")
    server.start("step = 2").leave()
    waiting = server.start("step")
    assert server.run("1 + 1", language="js").value == "2"
    running.leave()
    assert waiting.finish().value == "1"


def test_a_context_outlasts_its_kernels(server):
    server.sh("mkdir project; echo 'name = \"mine\"' > project/local.py")
    context = server.create(cwd="project")
    assert {"id": context, "language": "python", "cwd": "/home/user/project"} in server.ask("list")[
        "contexts"
    ]
    assert server.run("import local; local.name", context=context).value == "mine"

    def start_deaf_cell():
        deaf = "import signal, time; signal.signal(2, signal.SIG_IGN); print('begun'); time.sleep(999)"
        return server.start(deaf, context=context).read_until("stdout")

    start_deaf_cell().leave()
    after = server.run("local", context=context)
    assert after.error["name"] == "NameError" and "variables were lost" in after.text("stderr")

    death = server.run("import os; print('last'); os._exit(7)", context=context)
    assert death.text("stdout") == "last\n" and "status 7" in death.error["value"]

    for op, cause in (("restart", "restarted"), ("remove", "removed")):
        running = start_deaf_cell()
        assert server.ask(op, context=context)["contexts"][0]["id"] == context
        assert cause in running.finish().error["value"] and not running.text("stderr")
    assert server.ask("run", code="1", context=context)["code"] == "ENOENT"


def test_there_is_a_limit_on_contexts(server):
    """With a kernel that never answers, since 32 real ones would take minutes to start."""
    spec = json.dumps({"argv": ["sleep", "999"], "language": "Silent", "display_name": "Silent"})
    server.sh(f"d=~/.local/share/jupyter/kernels/silent; mkdir -p $d; echo '{spec}' > $d/kernel.json")
    room = 32 - len(server.ask("list")["contexts"])
    creates = [Call(server.path, {"op": "create", "language": "silent"}) for _ in range(room)]
    until(lambda: len(server.ask("list")["contexts"]) == 32, "the box has all that it may")
    assert server.ask("create")["code"] == "EBUSY"
    assert server.run("1").value == "1"
    for context in server.ask("list")["contexts"]:
        if context["language"] == "silent":
            server.ask("remove", context=context["id"])
    for create in creates:
        with create.file:
            assert "removed" in create.read_until("refused").lines[0]["message"]


def test_contexts_let_the_box_sleep_and_survive_that_and_a_fork(host, box):
    with reaching(host, box) as server:
        server.run("import socket; kept = 'python'")
        server.run("const kept = 'js'", language="js")
        listening = server.sh("ss -Hltn | awk '{print $4}'").split()
        assert listening and all(address.startswith("127.0.0.1:") for address in listening)
    host.cli("set", box, "--idle=3s")
    host.wait_for_state(box, "asleep")
    host.cli("set", box, "--idle=1h")
    host.api.fork(box, Fork(names=["interpreting-too"], memory=True))
    try:
        for name in (box, "interpreting-too"):
            with reaching(host, name) as server:
                assert server.run("f'{kept} {socket.gethostname()}'").value == f"python {name}"
                assert server.run("kept", language="js").value == "js"
                assert server.sh(f"cat {Path(SOCKET).parent}/log") == ""
    finally:
        host.api.delete("interpreting-too", purge=True)
