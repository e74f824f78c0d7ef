// Swagger UI, on this server's own document.

// It draws descriptions as HTML, which it has sanitized. Only this page has such a policy.
window.trustedTypes?.createPolicy("default", { createHTML: (html) => html });

SwaggerUIBundle({ url: "openapi.json", dom_id: "#reference", validatorUrl: null });
