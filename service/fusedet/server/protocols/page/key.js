// The form that asks for an API key.

import * as api from "./api.js";
import { $ } from "./dom.js";

// Resolves once a key has been typed, which `api` then sends.
export function askForKey() {
  $("key-error").hidden = !api.key;
  $("key-form").hidden = false;
  $("key").select();
  $("key").focus();
  return new Promise((typed) => {
    $("key-form").onsubmit = (event) => {
      event.preventDefault();
      $("key-error").hidden = true;
      api.useKey($("key").value);
      typed();
    };
  });
}
