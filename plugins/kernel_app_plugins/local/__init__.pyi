from .embedder import LocalEmbedder as LocalEmbedder
from .service import LocalChatService as LocalChatService
