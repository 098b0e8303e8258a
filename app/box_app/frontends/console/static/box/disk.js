// The routes for a box's files, as one user sees them, now or at a checkpoint.

import { get } from "../base/api.js";

export const parentOf = (path) => path.slice(0, path.lastIndexOf("/")) || "/";
export const within = (folder, name) => `${folder === "/" ? "" : folder}/${name}`;

export class Disk {
  #page;

  constructor(page, { checkpoint, user }) {
    this.#page = page;
    this.checkpoint = checkpoint;
    this.user = user;
  }

  get movePath() {
    return `${this.#page.path}/files/move`;
  }

  route(route, parameters) {
    const given = Object.entries({ ...parameters, checkpoint: this.checkpoint, user: this.user });
    return `${this.#page.path}/${route}?${new URLSearchParams(given.filter(([, value]) => value))}`;
  }

  list(path, after) {
    return get(this.route("entries", { path, after }));
  }

  stat(path, signal) {
    return get(this.route("stat", { path }), signal);
  }

  async has(path, signal) {
    const answer = get(this.route("stat", { path, follow: "false" }), signal);
    return answer.then(Boolean, (error) => (error.status === 404 ? false : Promise.reject(error)));
  }
}
