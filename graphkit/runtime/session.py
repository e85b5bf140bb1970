"""Runs a graph in ONNX Runtime."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

from graphkit.errors import GraphkitError
from graphkit.formats.atomic_write import staged
from graphkit.formats.onnx.writer import write_onnx
from graphkit.ir import Graph

HOW_TO_INSTALL = 'Run `pip install onnxruntime`, or in graphkit\'s folder: pip install ".[runtime]"'
_CPU = "CPUExecutionProvider"
_REFUSED = 86  # the exit status of this script, unlike that of a crash
_LOAD = f"""import sys
sys.path[:] = sys.stdin.buffer.read().decode().splitlines()
try:
    import onnxruntime
    onnxruntime.set_default_logger_severity(4)
    onnxruntime.InferenceSession(sys.argv[1], providers=sys.argv[2:])
except Exception as error:
    sys.stdout.buffer.write(str(error).encode(errors="replace"))
    sys.exit({_REFUSED})"""


class CannotRun(GraphkitError):
    """ONNX Runtime refuses a model or its inputs."""


class CannotLoad(CannotRun):
    """ONNX Runtime refuses a model, whatever its inputs."""


def require_runtime(purpose: str) -> Any:
    try:
        import onnxruntime
    except ImportError:
        raise GraphkitError(f"{purpose} needs ONNX Runtime. {HOW_TO_INSTALL}") from None
    return onnxruntime


@cache
def known_to_runtime() -> frozenset[tuple[str, str]]:
    """The domain and name of its operators, without TensorRT's, of which it has only the schemas."""
    schemas = require_runtime("verify").capi.onnxruntime_pybind11_state.get_all_operator_schema()
    return frozenset((schema.domain, schema.name) for schema in schemas if not schema.name.endswith("_TRT"))


class Session:
    """The graph as it stands, with the runtime's own rewrites switched off.

    With `configure` it has the runtime's defaults instead, and whatever that function sets in the options.
    """

    def __init__(
        self,
        graph: Graph,
        purpose: str,
        *,
        in_file_order: bool = False,
        configure: Callable[[Any], None] | None = None,
        provider: str = _CPU,
    ) -> None:
        runtime = require_runtime(purpose)
        options = runtime.SessionOptions()
        options.log_severity_level = 4
        if in_file_order:  # The runtime's own order may compute every Cast of a weight before the first layer.
            options.execution_order = runtime.ExecutionOrder.PRIORITY_BASED
        if configure is not None:
            configure(options)
        else:
            options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # or a busy machine crawls
        self._folder = tempfile.TemporaryDirectory(prefix="graphkit-")
        path = _written(graph, self._folder.name)
        self._start = partial(runtime.InferenceSession, path, options, providers=_with_fallback(provider))
        try:
            self._session = self._start()
        except Exception as error:  # its errors share no base class
            self._folder.cleanup()
            raise CannotLoad(_short(error).replace(str(path), "the model")) from None

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def restart(self) -> None:
        """Seeded random nodes go on drawing from run to run. This starts them from their seeds again."""
        del self._session
        self._session = self._start()

    def require_provider(self, provider: str) -> None:
        """The runtime falls back on the CPU, with only a line in its log, when a provider cannot start."""
        if provider not in self._session.get_providers():
            raise CannotLoad(f"{provider} does not start on this machine")

    def end_profiling(self) -> str:
        """Switch the profiler off, and return the path of what it has written."""
        return self._session.end_profiling()

    def close(self) -> None:
        del self._session
        self._folder.cleanup()

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Every output by name. Feeds that the graph has no input for are left out."""
        session = self._session
        names = {entry.name for entry in (*session.get_inputs(), *session.get_overridable_initializers())}
        try:
            results = session.run(None, {name: data for name, data in feeds.items() if name in names})
        except Exception as error:
            raise CannotRun(_short(error)) from None
        return {entry.name: result for entry, result in zip(session.get_outputs(), results, strict=True)}


def load_apart(graph: Graph, provider: str = _CPU) -> None:
    """Loads it with the runtime's defaults in another process, since its optimizer can crash. Raises CannotLoad."""
    with tempfile.TemporaryDirectory(prefix="graphkit-") as folder:
        path = _written(graph, folder)
        command = [sys.executable, "-I", "-c", _LOAD, str(path), *_with_fallback(provider)]
        done = subprocess.run(command, input="\n".join(sys.path).encode(), capture_output=True)
    if done.returncode == _REFUSED:
        raise CannotLoad(_short(done.stdout.decode(errors="replace")).replace(str(path), "the model"))
    if done.returncode:
        raise CannotLoad("it crashes while it optimizes the model")


def _with_fallback(provider: str) -> list[str]:
    """The CPU takes the nodes that another provider lacks."""
    return list(dict.fromkeys([provider, _CPU]))


def _written(graph: Graph, folder: str) -> Path:
    path = Path(folder) / "model.onnx"
    with staged() as stage:
        write_onnx(graph, path, stage)
    return path


def _short(error: Exception | str) -> str:
    """Without the places in its C++ source."""
    text = " ".join(str(error).split()).removeprefix("[ONNXRuntimeError] : ")
    return re.sub(r"^\d+ : |\S*/\S+\.(?:cc|h):\d+ (?:[^()]*::[^()]*\([^()]*\)(?: const)? )?", "", text)[:600]
