"""Teams of AI agents, on Semantic Kernel.

The public names are listed in `__init__.pyi` and imported on first use, so that `kernel-app --help` and a
package's hooks do not pay for importing Semantic Kernel.
"""

import logging

import lazy_loader

logging.getLogger(__name__).addHandler(logging.NullHandler())

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
