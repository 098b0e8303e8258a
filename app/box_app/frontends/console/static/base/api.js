// Calls the service. The login is a cookie that no script can read, and a key that only this origin has.

const KEY = "box-console-key";

export class ApiError extends Error {
  constructor(status, message, code) {
    super(message);
    this.code = code;
    this.status = status;
  }
}

// Fires "ended", with any reason, when the login does.
export const login = new EventTarget();
const end = (detail = "") => login.dispatchEvent(new CustomEvent("ended", { detail }));
// A tab that is out of view makes no calls, and would keep its terminals through a log-out in another.
addEventListener("storage", () => hasKey() || end());

export const hasKey = () => localStorage.getItem(KEY) !== null;
export const boxPath = (name) => `/v1/boxes/${encodeURIComponent(name)}`;

export async function call(method, path, body, signal) {
  try {
    return await send(method, path, body, signal);
  } catch (error) {
    if (error.status === 401) end(error.message);
    throw error;
  }
}

export const get = (path, signal) => call("GET", path, undefined, signal);
export const post = (path, body) => call("POST", path, body);

// Gives null if a fleet's database is down, for a page that can do without the answer.
export const unlessDatabaseDown = (answer) =>
  answer.catch((error) => (error.code === "database_down" ? null : Promise.reject(error)));

export async function logIn(credential) {
  localStorage.setItem(KEY, (await send("POST", "/v1/console/login", credential)).key);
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

async function send(method, path, body, signal) {
  const headers = { "x-box-console": localStorage.getItem(KEY) ?? "none" };
  if (body) headers["content-type"] = "application/json";
  let answer;
  try {
    answer = await fetch(path, { method, headers, body: JSON.stringify(body), signal, cache: "no-store" });
  } catch (error) {
    throw signal?.aborted ? error : new ApiError(0, "The service cannot be reached.");
  }
  if (answer.ok) return answer.status === 204 ? null : answer.json();
  const failure = await answer.json().catch(() => ({})); // A proxy's errors are not JSON.
  const message = failure.message ?? `The service answered with status ${answer.status}.`;
  throw new ApiError(answer.status, message, failure.error);
}
