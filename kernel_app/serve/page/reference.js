// The OpenAPI document as a page. The usual viewers would have to come from another site.

import { $, h } from "./dom.js";
import { markdown } from "./markdown.js";
import "./theme.js";

const api = await (await fetch("openapi.json")).json();

function typeOf(schema = {}) {
  const name = schema.$ref?.split("/").pop();
  if (name) return h("a", { href: `#${name}` }, name);
  if (schema.anyOf) return schema.anyOf.map((each, index) => [index > 0 && " or ", typeOf(each)]);
  if (schema.items) return ["list of ", typeOf(schema.items)];
  return schema.enum?.join(", ") ?? schema.type ?? "any";
}

function table(heading, fields) {
  const row = ({ name, required, schema, description = "" }) =>
    h(
      "tr",
      h("td", h("code", name), required && h("small", " required")),
      h("td", typeOf(schema)),
      h("td", markdown(description)),
    );
  const head = h(
    "tr",
    [heading, "Type", "Notes"].map((text) => h("th", text)),
  );
  return fields.length > 0 && h("table", h("thead", head), h("tbody", fields.map(row)));
}

function operation(path, method, { description = "", parameters = [], requestBody, responses }) {
  const body = (part) => part.content?.["application/json"] && typeOf(part.content["application/json"].schema);
  const answers = Object.entries(responses).map(([status, it]) => h("li", `${status}: `, body(it) ?? it.description));
  return h(
    "section",
    h("h3", h("span.tag", method.toUpperCase()), " ", h("code", path)),
    markdown(description.replaceAll("\n", " ")),
    table(
      "Parameter",
      parameters.filter((it) => it.in !== "path"),
    ),
    h("ul", requestBody && h("li", "Body: ", body(requestBody)), answers),
  );
}

function shape(name, { properties = {}, required = [] }) {
  const fields = Object.entries(properties).map(([key, schema]) => ({
    ...schema,
    name: key,
    schema,
    required: required.includes(key),
  }));
  return h("section", { id: name }, h("h3", name), table("Field", fields));
}

$("reference").append(
  h("h2", "Operations"),
  ...Object.entries(api.paths).flatMap(([path, it]) => Object.entries(it).map((entry) => operation(path, ...entry))),
  h("h2", "Types"),
  ...Object.entries(api.components.schemas).map((entry) => shape(...entry)),
);
