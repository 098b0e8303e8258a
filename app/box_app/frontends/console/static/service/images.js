// The images tab.

import { action } from "../base/actions.js";
import { del, get } from "../base/api.js";
import { muted } from "../base/dom.js";
import { ago, size } from "../base/format.js";
import { ask } from "../base/forms.js";
import { isOperator } from "../base/identity.js";
import { poll } from "../base/poll.js";
import { long } from "./cells.js";
import { note } from "./fields.js";
import { buildImage, imagePath, pullImage, uploadImage } from "./image_forms.js";
import { listing, rowAction } from "./listing.js";

const COLUMNS = [
  ["Name", (image) => image.name],
  ["Made from", (image) => (isBuiltIn(image) ? muted(image.source) : long(image.source))],
  ["Size", (image) => !isBuiltIn(image) && size(image.size)],
  ["Least disk", (image) => size(image.min_disk)],
  ["Made", (image) => image.created_at && ago(image.created_at)],
];

const isBuiltIn = (image) => image.size === null;

export function imagesTab(panel, signal) {
  let images = [];
  const maker = (label, make) => action(label, () => make(images).then(refresh));
  const remover = (image) => !isBuiltIn(image) && rowAction("Remove", image.name, () => remove(image).then(refresh));
  const list = listing(panel, {
    label: "Images",
    about: `The disks that new boxes start with.${isOperator() ? "" : " Only an operator can make or remove one."}`,
    tools: isOperator() && [
      maker("Pull an image", pullImage),
      maker("Upload an archive", uploadImage),
      maker("Build an image", buildImage),
    ],
    columns: COLUMNS,
    buttons: isOperator() && remover,
    words: (image) => `${image.name} ${image.source}`,
    none: "There are no images.",
  });
  const refresh = poll(signal, async () => list.fill((images = await get("/v1/images", signal))));
}

function remove({ name }) {
  return ask({
    title: `Remove the image ${name}?`,
    content: note("The boxes that were made from it carry on."),
    verb: "Remove",
    isDangerous: true,
    submit: () => del(imagePath(name)),
    done: () => `Removed the image ${name}.`,
  });
}
