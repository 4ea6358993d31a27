// The upload page. Files go one after another, each as the body of a PUT.
"use strict";

const picker = document.getElementById("picker");
const extract = document.getElementById("extract");
const uploads = document.getElementById("uploads");
const base = location.pathname.split("/").slice(0, 3).join("/");
let turn = Promise.resolve();

function showSize(bytes) {
  const units = ["bytes", "kB", "MB", "GB", "TB"];
  let unit = 0;
  for (; bytes >= 1000 && unit < units.length - 1; unit++) bytes /= 1000;
  return `${unit > 0 ? bytes.toFixed(1) : bytes} ${units[unit]}`;
}

function addRow(name) {
  const item = uploads.appendChild(document.createElement("li"));
  item.appendChild(document.createElement("strong")).textContent = name;
  const status = item.appendChild(document.createElement("div"));
  const bar = item.appendChild(document.createElement("progress"));
  bar.setAttribute("aria-label", name);
  const show = (state, text) => {
    item.dataset.state = state;
    status.textContent = text;
    bar.hidden = state !== "sending";
  };
  show("waiting", "Waiting");
  return { bar, show };
}

function showResult(row, request, unpacks) {
  const result = request.response;
  if (request.status === 200 && result) {
    const done = unpacks ? `Unpacked ${result.entries} files and folders` : "Uploaded";
    row.show("done", `${done}, ${showSize(result.bytes)}.`);
  } else if (request.status === 0) {
    row.show("failed", "Not uploaded. The connection broke, or the file can't be read.");
  } else {
    const cause = result?.error?.message ?? `The server answered ${request.status}.`;
    row.show("failed", `Not uploaded. ${cause}`);
  }
}

function send(file, row, unpacks) {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open("PUT", `${base}/${encodeURIComponent(file.name)}${unpacks ? "?extract" : ""}`);
    request.setRequestHeader("Content-Type", "application/octet-stream");
    request.responseType = "json";
    request.upload.onprogress = (event) => (row.bar.value = event.loaded / (event.total || 1));
    request.onloadend = () => {
      showResult(row, request, unpacks);
      resolve();
    };
    row.show("sending", `Sending ${showSize(file.size)}`);
    request.send(file);
  });
}

function enqueue(file) {
  const row = addRow(file.name);
  const unpacks = Boolean(extract?.checked) && /\.(tar|tar\.gz|tgz)$/i.test(file.name);
  turn = turn
    .then(() => send(file, row, unpacks))
    .catch((error) => row.show("failed", `Not uploaded. ${error.message}`));
}

picker.addEventListener("change", () => {
  [...picker.files].forEach(enqueue);
  picker.value = "";
});

document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", (event) => {
  event.preventDefault();
  const files = [...event.dataTransfer.files];
  const entries = [...event.dataTransfer.items].map((item) => item.webkitGetAsEntry?.());
  const folders = new Set(entries.filter((entry) => entry?.isDirectory).map((entry) => entry.name));
  for (const file of files) {
    if (files.length > 1 && !picker.multiple) {
      addRow(file.name).show("failed", "Not uploaded. This link takes one file.");
    } else if (folders.has(file.name)) {
      addRow(file.name).show("failed", "Not uploaded. Pack a folder into an archive first.");
    } else {
      enqueue(file);
    }
  }
});

window.addEventListener("beforeunload", (event) => {
  if (uploads.querySelector("[data-state=waiting], [data-state=sending]")) event.preventDefault();
});
