from .avx2 import *  # noqa: F403
