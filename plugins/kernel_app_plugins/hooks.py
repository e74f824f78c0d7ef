"""Registers the built-in plugins as any package would. Each is named as text, so it is imported only when used."""

from kernel_app import Register, hookimpl


@hookimpl
def register_plugins(register: Register) -> None:
    register("kernel_app_plugins.office:OfficePlugin")
    register("kernel_app_plugins.dates:DateTimePlugin")
    register("kernel_app_plugins.memory:MemoryPlugin")


@hookimpl
def register_plugin_types(register: Register) -> None:
    register("kernel_app_plugins.knowledge:KnowledgePlugin", "knowledge")
    register("kernel_app_plugins.mcp:McpPlugin", "mcp")
    register("kernel_app_plugins.openapi:openapi_plugin", "openapi")
    register("kernel_app_plugins.prompts:prompts_plugin", "prompts")


@hookimpl
def register_agents(register: Register) -> None:
    register("kernel_app_plugins.a2a:A2AAgent", "a2a")


@hookimpl
def register_models(register: Register) -> None:
    register("kernel_app_plugins.local:LocalChatService", "local", default=True)
    register("kernel_app_plugins.providers:AnthropicChatService", "anthropic")
    register("kernel_app_plugins.providers:GoogleChatService", "google")
    register("kernel_app_plugins.providers:BedrockChatService", "bedrock")


@hookimpl
def register_embedders(register: Register) -> None:
    register("kernel_app_plugins.local:LocalEmbedder", "local", default=True)
