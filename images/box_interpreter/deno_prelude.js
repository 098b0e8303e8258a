// Makes Deno's kernel behave as Node's users expect. The server calls this once, before any cell.
(cwd, messagesFd) => {
  const builtin = process.getBuiltinModule;
  Deno.chdir(cwd);
  globalThis.require = builtin("module").createRequire(`${cwd}/`);
  globalThis.__dirname = cwd;

  // The kernel gives each of its workers two pipes, for output and then errors, and drops what they carry.
  // With the server's pipes in their place, process.stdout and child processes are heard.
  const libc = Deno.dlopen("libc.so.6", {
    dup2: { parameters: ["i32", "i32"], result: "i32" },
    fcntl: { parameters: ["i32", "i32", "i32"], result: "i32" },
  }).symbols;
  const [F_SETFD, FD_CLOEXEC, F_GETFL, O_WRONLY, F_DUPFD_CLOEXEC] = [2, 1, 3, 1, 1030];
  const pipes = new Map();
  for (const fd of [...Deno.readDirSync("/proc/self/fd")].map((entry) => +entry.name).sort((a, b) => a - b)) {
    const flags = libc.fcntl(fd, F_GETFL, 0);
    const target = flags < 0 ? "" : Deno.readLinkSync(`/proc/self/fd/${fd}`);
    if (!target.startsWith("pipe:")) continue;
    if (!(flags & O_WRONLY)) pipes.set(target, []);
    else pipes.get(target)?.push(fd);
  }
  [...pipes.values()].filter((writers) => writers.length).forEach((writers, index) => {
    libc.fcntl(writers[0], F_DUPFD_CLOEXEC, 0); // So that its reader goes on waiting.
    for (const fd of writers) {
      libc.dup2(1 + (index % 2), fd);
      libc.fcntl(fd, F_SETFD, FD_CLOEXEC);
    }
  });

  // The kernel's broadcasts can arrive after it has said that a cell is done, so output goes by pipe.
  const writerTo = (fd) => {
    const [file, encoder] = [Deno.openSync(`/proc/self/fd/${fd}`, { write: true }), new TextEncoder()];
    return (text) => {
      for (let rest = encoder.encode(text); rest.length; ) rest = rest.subarray(file.writeSync(rest));
    };
  };
  const [stdout, stderr, messages] = [1, 2, messagesFd].map(writerTo);
  const internal = Deno[Deno.internal];
  globalThis.console = new internal.Console((text, level) => (level > 1 ? stderr : stdout)(text));
  const broadcast = (kind, content) => messages(`\n${JSON.stringify([kind, content])}\n`);
  const bundle = async (value) => {
    if (typeof value === "string") return { "text/plain": value };
    if (value === null) return { "text/plain": "null" };
    const data = await Deno.jupyter.format(value);
    const isPlain = Array.isArray(value) || Object.getPrototypeOf(value) === Object.prototype;
    if (!isPlain || Deno.jupyter.$display in value) return data;
    try {
      return { "application/json": JSON.parse(JSON.stringify(value)), ...data };
    } catch {
      return data; // It has a cycle, or a BigInt.
    }
  };
  Deno.jupyter.broadcast = async (kind, content) => broadcast(kind, content);
  Deno.jupyter.display = async (value, { raw } = {}) =>
    broadcast("display_data", { data: raw ? value : await bundle(value) });
  internal.jupyter.broadcastResult = async (_, value) => {
    try {
      if (value !== undefined) broadcast("execute_result", { data: await bundle(value) });
    } catch (error) {
      broadcast("error", { ename: error?.name, evalue: error?.message ?? String(error) });
    }
  };

  // An error in a callback would otherwise leave the cell waiting for ever.
  for (const kind of ["error", "unhandledrejection"]) {
    addEventListener(kind, (event) => {
      event.preventDefault();
      console.error("Uncaught", event.error ?? event.reason);
    });
  }

  let undo = [];
  const assign = ([name, value]) => (value == null ? Deno.env.delete(name) : Deno.env.set(name, value));
  globalThis[Symbol.for("box")] = {
    setVariables(lasting, passing) {
      [...undo, ...Object.entries(lasting)].forEach(assign);
      undo = Object.keys(passing).map((name) => [name, Deno.env.get(name)]);
      Object.entries(passing).forEach(assign);
    },
    // The kernel does not say what is wrong with a cell that it cannot parse, but the module loader does.
    async findFault(code) {
      const fault = await import(`data:application/typescript,${encodeURIComponent(`throw 0;\n${code}`)}`)
        .catch((error) => /^SyntaxError: (.*)[^]*:(\d+):(\d+)\s*$/.exec(error?.message));
      if (!fault) return;
      const error = new SyntaxError(`${fault[1]} (line ${fault[2] - 1}, column ${fault[3]})`);
      error.stack = `${error}\n${code.split("\n")[fault[2] - 2] ?? ""}`;
      throw error;
    },
  };
}
