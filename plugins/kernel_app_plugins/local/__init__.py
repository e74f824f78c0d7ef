"""The embedded models (extra `local`): chat and sentence embeddings on llama.cpp, with no key and no server.

The names are imported on first use, so that the worker process does not pay for importing Semantic Kernel.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
