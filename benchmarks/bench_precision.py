"""convert --precision beside onnxconverter-common and nvidia-modelopt's AutoCast: right answers and time.

    python benchmarks/bench_precision.py DIR [DIR ...] [--only NAME ...] [--tools TOOL ...] [--peers FOLDER]

The folders are those of corpus.py and precision_models.py. Each tool converts NAME.onnx, and is given NAME.npz if it
takes inputs. A result is right if it passes onnx's full checker, loads, has 90% of its MACs in 16 bits, and is within
the tolerance on inputs that no tool has seen, by bench_precision_truth.py. graphkit's time includes `verify`.

The peers pin other versions of onnx, so install them apart, into the FOLDER for --peers:

    pip install --no-deps --target FOLDER --requirement benchmarks/precision_peers.txt
"""

import argparse
import sys
import tempfile
from pathlib import Path

from bench_process import GRAPHKIT, Command, measure, table

TRUTH = Path(__file__).resolve().with_name("bench_precision_truth.py")
CASES = (
    "smollm", "t5_encoder", "t5_decoder", "whisper", "detr", "minilm", "minilm_fused", "piper", "kokoro", "llama",
    "llama_opset23", "resnet50", "mobilenet_v3", "vit_b_16", "swin_t", "deeplab", "fasterrcnn",
)  # fmt: skip
PEERS = {
    "onnxconverter-common": """
from onnxconverter_common import float16
result = float16.convert_float_to_float16(onnx.load(model), keep_io_types=True)""",
    "AutoCast": """
from modelopt.onnx.autocast import convert_to_mixed_precision
kind = {"float16": "fp16", "bfloat16": "bf16"}[precision]
result = convert_to_mixed_precision(model, kind, keep_io_types=True, calibration_data=inputs, providers=["cpu"])""",
}
AROUND_PEER = """import sys, onnx
peers, model, inputs, precision, output = sys.argv[1:]
sys.path.append(peers){}
onnx.save(result, output)"""


def command(tool: str, model: Path, output: Path, options: argparse.Namespace) -> Command:
    inputs = model.with_suffix(".npz")
    if tool in PEERS:
        code = AROUND_PEER.format(PEERS[tool])
        return [sys.executable, "-c", code, options.peers.resolve(), model, inputs, options.precision, output]
    flags = ["--precision", options.precision, "--tolerance", options.tolerance]
    return [GRAPHKIT, "convert", model, "-o", output, *flags, *([] if options.seeded else ["--inputs", inputs])]


def score(tool: str, model: Path, options: argparse.Namespace) -> tuple[str, float | None]:
    """The verdict, and the seconds."""
    if tool == "onnxconverter-common" and options.precision != "float16":
        return "lacks the type", None
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run = measure(command(tool, model, folder / "half.onnx", options), folder)
        if run is None:
            return "no result", None
        verdict = measure([sys.executable, TRUTH, model, folder / "half.onnx", options.tolerance], folder)
        return verdict.last_line if verdict else "cannot be judged", run.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--only", nargs="+", default=CASES)
    parser.add_argument("--tools", nargs="+", default=["graphkit", *PEERS], choices=["graphkit", *PEERS])
    parser.add_argument("--peers", type=Path, default=Path("build/peers"))
    parser.add_argument("--precision", default="float16", choices=["float16", "bfloat16"])
    parser.add_argument("--tolerance", type=float, default=0.01)
    parser.add_argument("--seeded", action="store_true", help="give graphkit no real inputs")
    options = parser.parse_args()
    if PEERS.keys() & set(options.tools) and not options.peers.is_dir():
        parser.error(f"the peers are not installed in {options.peers}")
    paths = (folder.resolve() / f"{name}.onnx" for name in options.only for folder in options.folders)
    scores = {}
    for model in filter(Path.exists, paths):
        scores[model.stem] = [score(tool, model, options) for tool in options.tools]
        print(model.stem, *scores[model.stem], file=sys.stderr, flush=True)
    verdicts = [[name, *(verdict for verdict, _ in row)] for name, row in scores.items()]
    right = [sum(row[index][0].startswith("right") for row in scores.values()) for index in range(len(options.tools))]
    print(table([options.precision, *options.tools], [*verdicts, ["right", *(f"{n} of {len(scores)}" for n in right)]]))
    print()
    seconds = [[name, *(f"{each:.1f}" if each else "-" for _, each in row)] for name, row in scores.items()]
    print(table(["seconds", *options.tools], seconds))


if __name__ == "__main__":
    main()
