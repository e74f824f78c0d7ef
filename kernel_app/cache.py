"""Where things that can be made again are kept."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """`KERNEL_APP_CACHE`, or else the user's cache."""
    return Path(os.environ.get("KERNEL_APP_CACHE") or platformdirs.user_cache_dir("kernel-app")).expanduser()
