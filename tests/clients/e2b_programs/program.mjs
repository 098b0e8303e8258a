// The npm package. It prints what it saw, as JSON.
import { CommandExitError, FileNotFoundError, Sandbox, TimeoutError } from 'e2b';

const failure = work => work.then(() => null, error => error);
const until = async condition => {
    while (!(await condition())) await new Promise(resolve => setTimeout(resolve, 100));
};
const seen = {};
const sandbox = await Sandbox.create({ timeoutMs: 3_600_000, envs: { WORD: 'hëllo' }, metadata: { from: 'j s' } });
const { commands, files, pty } = sandbox;

seen.ran = (await commands.run('echo $WORD $USER')).stdout;
const exited = await failure(commands.run('echo no >&2; exit 3'));
seen.failed = [exited instanceof CommandExitError, exited.exitCode, exited.stderr];
seen.timedOut = (await failure(commands.run('sleep 600', { timeoutMs: 2000 }))) instanceof TimeoutError;
await until(async () => (await commands.list()).length === 0);
const cat = await commands.run('cat', { background: true, stdin: true });
await cat.disconnect();
seen.listed = (await commands.list()).map(each => [each.pid === cat.pid, each.args.at(-1)]);
const again = await commands.connect(cat.pid);
await commands.sendStdin(cat.pid, 'fed');
await commands.closeStdin(cat.pid);
seen.fed = (await again.wait()).stdout;
seen.killed = await (await commands.run('sleep 600', { background: true })).kill();

let screen = '';
const terminal = await pty.create({ cols: 80, rows: 24, onData: data => (screen += new TextDecoder().decode(data)) });
await pty.resize(terminal.pid, { cols: 100, rows: 30 });
await pty.sendInput(terminal.pid, new TextEncoder().encode('stty size; exit\n'));
await terminal.wait();
seen.resized = screen.includes('30 100');

await files.makeDir('work');
const changes = [];
const watch = await files.watchDir('work', event => changes.push(`${event.type} ${event.name}`));
await files.write('work/ü.txt', 'tëxt');
await until(() => changes.length === 2);
await watch.stop();
seen.changes = changes;
await files.write([{ path: 'work/a/one', data: '1' }, { path: 'work/two', data: new Uint8Array([0, 255]).buffer }]);
await files.write('work/streamed', new Blob(['a'.repeat(2_000_000)]).stream());
await files.rename('work/two', 'work/2');
await files.remove('work/a');
seen.files = (await files.list('work')).map(each => [each.name, each.size]);
seen.bytes = [...(await files.read('work/2', { format: 'bytes' }))];
seen.missing = (await failure(files.read('absent'))) instanceof FileNotFoundError;
const form = new FormData();
form.append('file', new Blob(['posted']));
await fetch(await sandbox.uploadUrl('posted', { useSignatureExpiration: 600 }), { method: 'POST', body: form });
seen.signed = await (await fetch(await sandbox.downloadUrl('posted'))).text();

seen.found = (await Sandbox.list({ query: { metadata: { from: 'j s' } } }).nextItems()).map(each => each.sandboxId === sandbox.sandboxId);
await until(async () => (await sandbox.getMetrics()).length);
seen.measured = (await sandbox.getMetrics())[0].memUsed > 0;
await sandbox.pause();
seen.paused = [(await sandbox.getInfo()).state, await sandbox.isRunning()];
await Sandbox.connect(sandbox.sandboxId);
const { snapshotId } = await sandbox.createSnapshot();
await sandbox.kill();
seen.gone = [await sandbox.isRunning(), (await failure(commands.run('true'))) instanceof TimeoutError];
const copy = await Sandbox.create(snapshotId);
seen.copied = await copy.files.read('work/ü.txt');
await copy.kill();
seen.forgotten = await Sandbox.deleteSnapshot(snapshotId);
console.log(JSON.stringify(seen));
process.exit();
