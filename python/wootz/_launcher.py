"""What `wootz run` does inside the program that it starts."""

import atexit
import os
import sys

from wootz import core

# It is taken out, since the processes that this one starts would overwrite the trace.
TRACE_NAME = os.environ.pop("WOOTZ_PROFILE", "")


def alias_mlx() -> None:
    """Makes `import mlx` give Wootz, here and in the Python processes that this one starts."""
    folder = os.path.join(os.path.dirname(__file__), "_alias")
    imported = sys.modules.get("mlx")
    if imported is not None and not (imported.__file__ or "").startswith(folder):
        raise RuntimeError("alias_mlx: MLX itself is already imported; call this before that")
    if folder not in sys.path:
        sys.path.insert(0, folder)
    inherited = [each for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([folder, *inherited]))


def profile_if_asked() -> None:
    """With `WOOTZ_PROFILE`, profiles this process to its end, and saves the trace there."""
    if not TRACE_NAME:
        return
    process = os.getpid()
    path = os.path.abspath(TRACE_NAME.replace("%p", str(process)))
    profile = core.Profile()

    @atexit.register
    def report() -> None:
        if os.getpid() != process:
            return
        profile.stop()
        print(profile, file=sys.stderr)
        try:
            profile.save(path)
            print(f"Open {path} at https://ui.perfetto.dev.", file=sys.stderr)
        except OSError as error:
            print(f"wootz: {error}", file=sys.stderr)
