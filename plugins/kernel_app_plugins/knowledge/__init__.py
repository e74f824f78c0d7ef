"""The `knowledge` plugin type: answers from a folder of documents."""

from kernel_app_plugins.knowledge.plugin import KnowledgePlugin

__all__ = ["KnowledgePlugin"]
