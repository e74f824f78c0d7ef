"""The operations of an OpenAPI 3 document."""

from kernel_app_plugins.openapi.plugin import openapi_plugin

__all__ = ["openapi_plugin"]
