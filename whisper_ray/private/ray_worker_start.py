"""A Ray of our own imports this first in each of its workers, by `RAY_preload_python_modules`."""

import gc

gc.set_threshold(100_000)  # or a fifth of the time of their imports goes to the collector
