// The dialogs that make an image.

import { notify } from "../base/actions.js";
import { post, upload } from "../base/api.js";
import { size } from "../base/format.js";
import { checkbox, choice, field, textarea } from "../base/forms.js";
import { words } from "../box/fields.js";
import { columns, fold, numberOf } from "./fields.js";
import { askAndWatch } from "./work.js";

const REGISTRY = "docker://";

export const imagePath = (name) => `/v1/images/${encodeURIComponent(name)}`;

export function pullImage(images) {
  return askForImage(images, {
    title: "Pull an image",
    content: [
      field("Reference", "reference", { required: true, placeholder: "registry.example.com/python:3.13" }),
      checkbox("Accept plain HTTP, or any certificate", "insecure"),
    ],
    verb: "Pull",
    make(path, { reference = "", insecure, replace }) {
      if (!reference.includes("://")) reference = REGISTRY + reference;
      return post(`${path}/pull`, { reference, insecure: Boolean(insecure), replace });
    },
  });
}

export function uploadImage(images) {
  const help = "A tar of an OCI layout or of a root file system, or the output of docker save. It may be compressed.";
  return askForImage(images, {
    title: "Upload an archive",
    content: field("Archive", "archive", { type: "file", required: true, help }),
    verb: "Upload",
    meanwhile: ({ archive }) => `Sending ${size(archive.size)}`,
    canStop: true,
    make(path, { archive, replace }, signal) {
      signal.onabort = () => notify("Stopped the upload. If all of it had been sent, the image is made even so.");
      return upload(`${path}?replace=${replace}`, archive, signal);
    },
  });
}

export function buildImage(images) {
  const optional = { placeholder: "default" };
  return askForImage(images, {
    title: "Build an image",
    content: [
      columns(
        choice("Start from", "image", images.map(({ name }) => [name, name]), { value: "debian" }),
        field("Or from a box", "from", { placeholder: "dev, or dev@v3" }),
      ),
      field("Packages", "packages", { placeholder: "jq postgresql", help: "For apt to install." }),
      textarea("Script", "script", { rows: 5, help: "It runs as root, after the packages." }),
      fold(
        "More settings",
        false,
        textarea("Variables", "env", { help: "NAME=VALUE on each line. For the build, and for the image's boxes." }),
        columns(
          field("Memory", "memory", optional),
          field("CPUs", "cpus", { type: "number", min: 1, ...optional }),
          field("Disk", "disk", optional),
        ),
      ),
    ],
    verb: "Build",
    make: (path, { image, from, packages, env, cpus, ...rest }) =>
      post(`${path}/build`, {
        ...(from ? { from } : { image }),
        packages: words(packages),
        env: variablesOf(env),
        cpus: numberOf(cpus),
        ...rest,
      }),
  });
}

function askForImage(images, { content, make, ...rest }) {
  function submit({ name, replace, ...values }, signal) {
    if (!name) throw new Error("Give the image a name.");
    // The service would say so too, but in the command's terms, and perhaps after a long upload.
    if (!replace && images.some((each) => each.name === name.toLowerCase() && each.created_at)) {
      throw new Error(`There is already an image named ${name}. Pick another name, or choose to replace it.`);
    }
    return make(imagePath(name), { ...values, replace: Boolean(replace) }, signal);
  }

  return askAndWatch({
    ...rest,
    content: [field("Name", "name", { required: true }), content, checkbox("Replace an image of that name", "replace")],
    submit,
    done: ({ name }) => `Made the image ${name}.`,
  });
}

function variablesOf(text = "") {
  const pairs = text.split(/\r?\n/).map((line, index) => {
    const pair = line.match(/^\s*([^=\s]+)=(.*)$/s)?.slice(1);
    if (!pair && line.trim()) throw new Error(`Line ${index + 1} of the variables is not NAME=VALUE.`);
    return pair;
  });
  return Object.fromEntries(pairs.filter(Boolean));
}
