"""Models at Anthropic, Google and Amazon Bedrock, on Pydantic AI's model API. Each needs the extra of its name."""

from kernel_app_plugins.providers.anthropic import AnthropicChatService
from kernel_app_plugins.providers.bedrock import BedrockChatService
from kernel_app_plugins.providers.google import GoogleChatService

__all__ = ["AnthropicChatService", "BedrockChatService", "GoogleChatService"]
