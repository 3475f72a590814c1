// The photos that are picked, dropped or pasted.

import { $, element } from "./dom.js";

function photoOf(file, isFolder) {
  let copy = null;
  return {
    name: file.name,
    // Keeps a copy in memory, so that the photo still works if its file is then moved.
    async read(maxBytes) {
      if (isFolder) throw new Error("This is a folder. Open it, and drop the photos that are in it.");
      if (file.size > maxBytes) {
        throw new Error(`The file is over this server's ${maxBytes / 1e6} MB (--max-body-mb). Choose a smaller one.`);
      }
      try {
        copy ??= new Blob([await file.arrayBuffer()]);
      } catch {
        throw new Error("The file cannot be read. It may have been moved or changed, so choose it again.");
      }
      if (!copy.size) throw new Error("The file is empty. Choose another.");
      return copy;
    },
  };
}

export function watchPhotos({ onPhoto, onError }) {
  let entries = [];

  function choose(index) {
    $("photo-list").selectedIndex = (index + entries.length) % entries.length;
    onPhoto(photoOf(...entries[$("photo-list").selectedIndex]));
  }

  function take(files, areFolders = []) {
    entries = [...files].map((file, index) => [file, areFolders[index]]);
    const options = entries.map(([{ name }], index) => element("option", {}, `${index + 1} of ${entries.length}: ${name}`));
    $("photo-list").replaceChildren(...options);
    $("photos").hidden = entries.length < 2;
    choose(0);
  }

  $("photo-list").onchange = () => choose($("photo-list").selectedIndex);
  $("previous").onclick = () => choose($("photo-list").selectedIndex - 1);
  $("next").onclick = () => choose($("photo-list").selectedIndex + 1);
  $("pick").onclick = () => $("file").click();
  $("file").onchange = () => {
    if ($("file").files.length) take($("file").files);
    $("file").value = "";
  };
  document.onpaste = ({ clipboardData }) => {
    if (clipboardData.files.length) take(clipboardData.files);
  };
  document.ondragover = (event) => {
    event.preventDefault();
    document.body.classList.add("dropping");
  };
  document.ondragleave = () => document.body.classList.remove("dropping");
  document.ondrop = (event) => {
    event.preventDefault();
    document.body.classList.remove("dropping");
    const { files, items } = event.dataTransfer;
    if (!files.length) return onError("That is not a file. Save the photo first, or copy the image itself.");
    take(files, [...items].filter(({ kind }) => kind === "file").map((item) => item.webkitGetAsEntry()?.isDirectory));
  };
}
