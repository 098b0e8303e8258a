// Does one thing in the sandbox that OpenClaw's configuration names, by the calls that its tools make.
// Arguments: exec SCRIPT | read PATH | write PATH (from standard input). Run it where OpenClaw is installed.
import { spawnSync } from "node:child_process";
import { createRequire } from "node:module";
import { buffer } from "node:stream/consumers";

const sdk = (name) => import(createRequire(`${process.cwd()}/`).resolve(`openclaw/plugin-sdk/${name}`));
const { getRuntimeConfig } = await sdk("runtime-config-snapshot");
const { resolveSandboxContext } = await sdk("agent-harness-runtime");

const { backend, fsBridge } = await resolveSandboxContext({
  config: getRuntimeConfig(),
  sessionKey: "agent:main:main",
});
const [action, argument] = process.argv.slice(2);
let status = 0;
if (action === "exec") {
  const spec = await backend.buildExecSpec({ command: argument, env: {}, usePty: false });
  ({ status } = spawnSync(spec.argv[0], spec.argv.slice(1), { env: spec.env, stdio: "inherit" }));
  await backend.finalizeExec({ token: spec.finalizeToken });
} else if (action === "write") {
  await fsBridge.writeFile({ filePath: argument, data: await buffer(process.stdin), mkdir: true });
} else {
  const content = await fsBridge.readFile({ filePath: argument });
  await new Promise((written) => process.stdout.write(content, written));
}
process.exit(status);
