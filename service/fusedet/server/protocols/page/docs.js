// Starts Swagger UI, once there is a key if the server needs one.

import * as api from "./api.js";
import { $ } from "./dom.js";
import { askForKey } from "./key.js";

async function readOpenApi() {
  for (;;) {
    try {
      return await api.readOpenApi();
    } catch (problem) {
      if (problem.code !== "unauthorized") throw problem;
      await askForKey();
    }
  }
}

// Offers the served models in place of an empty field. There are none while they load.
async function offerModels(spec) {
  const { models } = await api.listModels().catch(() => ({ models: [] }));
  for (const task of ["detect", "classify"]) {
    const names = models.filter((model) => model.task === task).map((model) => model.name);
    const parameter = spec.paths[`/v1/models/{name}/${task}`].post.parameters.find(({ name }) => name === "name");
    if (names.length) Object.assign(parameter.schema, { enum: names, default: names[0] });
  }
}

try {
  const spec = await readOpenApi();
  await offerModels(spec);
  spec.servers = [{ url: new URL(".", location.href).href.slice(0, -1) }];  // with any path prefix
  $("start").hidden = true;
  const ui = SwaggerUIBundle({
    spec,
    domNode: $("swagger-ui"),
    deepLinking: true,
    defaultModelsExpandDepth: 0,  // The list of schemas is slow to draw.
    onComplete: () => api.key && ui.preauthorizeApiKey("header", api.key),
  });
} catch (problem) {
  $("error").textContent = `${problem.message} Then reload this page.`;
  $("error").hidden = false;
}
