import { call, peek } from "../api/tools.js";
import { ask } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { field } from "../ui/parts.js";

/**
 * @param {string} label
 * @param {string} kind The argument of sandbox_create that takes these names.
 * @param {string[]} names
 */
const group = (label, kind, names) =>
  names.length > 0 &&
  h(
    "optgroup",
    { label },
    ...names.map((name) => h("option", { value: JSON.stringify({ [kind]: name }) }, name)),
  );

/** Asks what to create, and then opens it. */
export async function createSandbox() {
  const { images, templates, snapshots } = await peek("catalog", {});
  const name = h("input", {
    placeholder: "Optional",
    maxlength: 63,
    spellcheck: "false",
    autocomplete: "off",
  });
  const source = h(
    "select",
    {},
    h("option", { value: "{}" }, "The default"),
    group(
      "Templates",
      "template",
      templates.map((each) => each.name),
    ),
    group(
      "Images",
      "image",
      images.map((each) => each.name),
    ),
    group(
      "Snapshots",
      "snapshot",
      snapshots.map((each) => each.snapshot),
    ),
    h("option", { value: "" }, "An image from a registry…"),
  );
  const image = h("input", { placeholder: "python:3.12", spellcheck: "false" });
  const imageField = field("Image", image);
  imageField.hidden = true;
  source.addEventListener("change", () => {
    image.required = source.value === "";
    imageField.hidden = !image.required;
  });
  const isolation = h(
    "select",
    {},
    h("option", { value: "" }, "The default"),
    h("option", { value: "namespace" }, "Namespaces, on the host's kernel"),
    h("option", { value: "vm" }, "A VM, with its own kernel"),
  );

  async function act() {
    const origin = source.value ? JSON.parse(source.value) : { image: image.value.trim() };
    const { sandbox } = await call("sandbox_create", {
      ...origin,
      name: name.value.trim() || undefined,
      isolation: isolation.value || undefined,
    });
    location.hash = `#/sandboxes/${sandbox}`;
  }
  await ask({
    title: "New sandbox",
    verb: "Create",
    act,
    body: [
      field("Name", name),
      field("Start from", source),
      imageField,
      field("Isolation", isolation),
    ],
  });
}
