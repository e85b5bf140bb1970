"""The `graphkit` command."""

import gc
import os
import sys


def main() -> None:
    # A short run is mostly imports, which the cycle collector would rescan again and again, and once more on exit.
    gc.set_threshold(1_000_000, 20)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's threads would only be started, never used
    try:
        from graphkit.cli import build_app  # here, so that Ctrl-C during the imports is caught too

        build_app(sys.argv[1:])(prog_name="graphkit")
    except KeyboardInterrupt:
        sys.exit("error: interrupted; no file was changed")
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
