// Calls the service. The login is a cookie that no script can read, and a key that only this origin has.

const KEY = "box-console-key";
const BYTES = "application/octet-stream";
const UNREACHABLE = "The service cannot be reached.";
const GATEWAY_STATUSES = [502, 503, 504];
const DOWNLOAD_START_MS = 60_000;

export class ApiError extends Error {
  constructor(status, message, code) {
    super(message);
    this.code = code;
    this.status = status;
  }
}

// Fires "ended", with any reason, when the login does, and "replaced" when another tab logs in.
export const login = new EventTarget();
const end = (detail = "") => login.dispatchEvent(new CustomEvent("ended", { detail }));
// A tab that is out of view makes no calls, and would keep its terminals through a log-out in another.
addEventListener("storage", ({ key }) => {
  if (!hasKey()) end();
  else if (key === KEY) login.dispatchEvent(new Event("replaced"));
});

export const hasKey = () => localStorage.getItem(KEY) !== null;
export const boxPath = (name) => `/v1/boxes/${encodeURIComponent(name)}`;

// Gives the Response, for an answer that is not JSON. A `body` that is a Blob is sent as it is.
export async function request(method, path, body, signal) {
  const key = localStorage.getItem(KEY);
  try {
    return await send(method, path, body, signal);
  } catch (error) {
    // If the key has changed meanwhile, the refusal is of the login before this one.
    if (error.status === 401 && key === localStorage.getItem(KEY)) end(error.message);
    throw error;
  }
}

export const call = async (method, path, body, signal) => decode(await request(method, path, body, signal), signal);

export const get = (path, signal) => call("GET", path, undefined, signal);
export const post = (path, body, signal) => call("POST", path, body, signal);
export const put = (path, body, signal) => call("PUT", path, body, signal);
export const patch = (path, body, signal) => call("PATCH", path, body, signal);
export const del = (path, signal) => call("DELETE", path, undefined, signal);

// `content` is a File, a Blob or a string.
export const upload = (path, content, signal) => put(path, new Blob([content]), signal);
export const getBlob = async (path, signal) =>
  (await request("GET", path, undefined, signal)).blob().catch(unreachable(signal));

// A link cannot carry the login's key, so the file passes through the page.
export async function download(path, filename, signal) {
  // With a type that no browser shows, nothing from a box can become a page of this origin.
  const url = URL.createObjectURL(new Blob([await getBlob(path, signal)], { type: BYTES }));
  Object.assign(document.createElement("a"), { href: url, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(url), DOWNLOAD_START_MS);
}

// Gives null if a fleet's database is down, for a page that can do without the answer.
export const unlessDatabaseDown = (answer) =>
  answer.catch((error) => (error.code === "database_down" ? null : Promise.reject(error)));

export async function logIn(credential) {
  localStorage.setItem(KEY, (await decode(await send("POST", "/v1/console/login", credential))).key);
}

export async function logOut() {
  await post("/v1/console/logout");
  localStorage.removeItem(KEY);
  end();
}

export function openSocket(path, parameters) {
  const query = new URLSearchParams({ ...parameters, console_key: localStorage.getItem(KEY) });
  const socket = new WebSocket(`${location.origin.replace("http", "ws")}${path}?${query}`);
  socket.binaryType = "arraybuffer";
  return socket;
}

async function send(method, path, content, signal) {
  const headers = { "x-box-console": localStorage.getItem(KEY) ?? "none" };
  const isRaw = content instanceof Blob;
  if (content) headers["content-type"] = isRaw ? BYTES : "application/json";
  const body = isRaw ? content : JSON.stringify(content);
  const answer = await fetch(path, { method, headers, body, signal, cache: "no-store" }).catch(unreachable(signal));
  if (answer.ok) return answer;
  const failure = await answer.json().catch(() => ({})); // A proxy's errors are not JSON.
  const otherwise = GATEWAY_STATUSES.includes(answer.status)
    ? UNREACHABLE
    : `The service answered with status ${answer.status}.`;
  throw new ApiError(answer.status, failure.message ?? otherwise, failure.error);
}

async function decode(answer, signal) {
  const text = await answer.text().catch(unreachable(signal));
  return text ? JSON.parse(text) : null;
}

function unreachable(signal) {
  return (error) => Promise.reject(signal?.aborted ? error : new ApiError(0, UNREACHABLE));
}
