"""A private Ray starts its workers with this script, in place of its own `setup_worker.py`.

That one imports all of Ray only to set a few variables and start Python again, which takes half a
second for each worker. It is still run for an environment that is more than plain variables.
"""

import argparse
import gc
import json
import os
import runpy
import sys
import threading

_IMPORTS_S = 5

if __name__ == "__main__":
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--serialized-runtime-env-context", dest="context", default="{}")
    parser.add_argument("--language")
    given, words = parser.parse_known_args()
    context = json.loads(given.context)
    variables, python = context.pop("env_vars", {}), context.pop("py_executable", sys.executable)
    is_plain = words[0].endswith(".py") and python == sys.executable and not any(context.values())
    if not is_plain or any("$" in value for value in variables.values()):
        runpy.run_module("ray._private.workers.setup_worker", run_name="__main__")
    elif variables:  # glibc reads its own only at the start
        os.execve(sys.executable, [sys.executable, __file__, *words], os.environ | variables)
    else:
        restore = threading.Timer(_IMPORTS_S, gc.set_threshold, gc.get_threshold())
        restore.daemon = True
        restore.start()
        gc.set_threshold(100_000)  # or a quarter of the time of its imports goes to the collector
        sys.argv = words
        runpy.run_path(words[0], run_name="__main__")
