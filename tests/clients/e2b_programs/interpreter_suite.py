"""E2B's code interpreter, as its own SDK uses it."""

import asyncio
import base64
import struct

import pytest
from e2b import NotFoundException, TimeoutException
from e2b_code_interpreter import AsyncSandbox, Sandbox

CHART = """
import matplotlib.pyplot as plt, pandas as pd
frame = pd.DataFrame({"month": ["Jan", "Feb", "Mar"], "sales": [3, 7, 5]})
frame.plot.bar(x="month", y="sales", title="Sales")
plt.show()
frame
"""


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox.create(timeout=3600, request_timeout=300) as made:
        yield made


def test_a_chart_is_drawn_from_a_frame(sandbox):
    done = sandbox.run_code(CHART, timeout=900)
    assert done.error is None
    figure, table = done.results
    picture = base64.b64decode(figure.png)
    assert picture.startswith(b"\x89PNG") and min(struct.unpack("!II", picture[16:24])) > 200
    assert (figure.chart.title, [each.value for each in figure.chart.elements]) == ("Sales", [3, 7, 5])
    assert (figure.is_main_result, table.is_main_result) == (False, True)
    assert table.data == {"month": ["Jan", "Feb", "Mar"], "sales": [3, 7, 5]} and "<table" in table.html


def test_output_errors_and_variables(sandbox):
    heard = []
    code = "import os, sys; print(os.environ['WORD']); print('oh', file=sys.stderr); x = 6; x * 7"
    done = sandbox.run_code(code, envs={"WORD": "it's\u2028ü"}, on_stdout=heard.append)
    assert ("".join(done.logs.stdout), "".join(done.logs.stderr), done.text) == (
        "it's\u2028ü\n",
        "oh\n",
        "42",
    )
    assert [each.line for each in heard] == done.logs.stdout
    failed = sandbox.run_code("assert 'WORD' not in os.environ\ndef divide(): return x / 0\ndivide()")
    assert (failed.error.name, failed.error.value) == ("ZeroDivisionError", "division by zero")
    assert "divide()" in failed.error.traceback and failed.execution_count == done.execution_count + 1
    with pytest.raises(TimeoutException):
        sandbox.run_code("while True: pass", timeout=3)
    assert sandbox.run_code("x").text == "6"


def test_javascript(sandbox):
    sandbox.run_code("const path = require('path'); let n = await Promise.resolve(20)", language="js")
    done = sandbox.run_code("console.log(path.join('a', 'b')); n + 22", language="javascript")
    assert (done.logs.stdout, done.text) == (["a/b\n"], "42")
    assert sandbox.run_code("throw new RangeError('far')", language="js").error.name == "RangeError"


def test_contexts_are_apart_and_can_be_restarted_and_removed(sandbox):
    context = sandbox.create_code_context(cwd="/tmp")
    assert sandbox.run_code("y = 1; import os; os.getcwd()", context=context).text == "/tmp"
    assert sandbox.run_code("y").error.name == "NameError"
    assert context in sandbox.list_code_contexts()
    sandbox.restart_code_context(context)
    assert sandbox.run_code("y", context=context).error.name == "NameError"
    sandbox.remove_code_context(context)
    assert context not in sandbox.list_code_contexts()
    with pytest.raises(NotFoundException):
        sandbox.run_code("1", context=context)


def test_variables_last_through_a_pause_and_a_fork(sandbox):
    async def from_the_async_client(sandbox_id):
        return (await (await AsyncSandbox.connect(sandbox_id)).run_code("kept += 1; kept")).text

    sandbox.run_code("kept = 1")
    sandbox.run_code("let kept = 10", language="js")
    sandbox.pause()
    assert asyncio.run(from_the_async_client(sandbox.sandbox_id)) == "2"
    [fork] = sandbox.fork()
    with fork:
        assert [each.run_code("kept += 1; kept").text for each in (fork, fork, sandbox)] == ["3", "4", "3"]
        assert fork.run_code("kept", language="js").text == "10"
