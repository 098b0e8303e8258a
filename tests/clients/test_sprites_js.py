"""Fly's JavaScript SDK, which gives up on a socket that has been silent for 45 s."""

import json
import subprocess

import pytest

from tests.support import node

pytestmark = pytest.mark.heavy(seconds=80)

PROGRAM = """
import { SpritesClient } from '@fly/sprites';

const [baseURL, token] = process.argv.slice(1);
const client = new SpritesClient(token, { baseURL });
const config = { ramMB: 512, cpus: 1, storageGB: 2 };
const sprite = await client.createSprite('from-js', { config, environment: { WORD: 'awake' } });
const silent = sprite.execFile('sh', ['-c', 'sleep 61; echo $WORD']);

const files = sprite.filesystem('/workspace');
await files.writeFile('folder/note', 'hello');
await files.copyFile('folder/note', 'folder/copy');
const controlled = new SpritesClient(token, { baseURL, controlMode: true }).sprite('from-js');
const seen = {
    listed: await files.readdir('folder'),
    missing: await files.readFile('absent').catch(error => error.code),
    controlled: (await controlled.execFile('cat', ['/workspace/folder/copy'])).stdout,
    failed: await sprite.execFile('sh', ['-c', 'exit 3']).catch(error => error.exitCode),
    failedInTerminal: await sprite.spawn('false', [], { tty: true }).wait(),
    silent: (await silent).stdout,
};
await sprite.delete();
console.log(JSON.stringify(seen));
process.exit();
"""


def test_the_javascript_sdk(host):
    folder = node.install("@fly/sprites@0.1.0")
    argv = [folder / node.NODE, "--input-type=module", "--eval", PROGRAM, "--", host.url, host.token]
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {
        "listed": ["copy", "note"],
        "missing": "ENOENT",
        "controlled": "hello",
        "failed": 3,
        "failedInTerminal": 1,
        "silent": "awake\n",
    }
    assert "from-js" not in [box.name for box in host.api.boxes()]
