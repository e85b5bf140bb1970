"""Runs one block of the manual in the current folder, and checks what the page says of its result."""

import ast
import difflib
import io
import json
import re
import shutil
import tokenize
import tomllib
from itertools import takewhile
from pathlib import Path

import onnx
import pytest
import typer
import yaml
from typer.testing import CliRunner

import graphkit
from graphkit.cli import app
from tests.manual.fixtures import FILES, VARIABLES

HOW_TO_MARK = "Put `<!-- not run: REASON -->` above the block, or see Testing in docs/architecture.md."
OPTIONAL_PACKAGES = ("torch", "torchvision", "transformers")
PARSERS = {"python": ast.parse, "yaml": yaml.safe_load, "toml": tomllib.loads, "json": json.loads}
_STARTS_WITH_A_VALUE = re.compile(r"""-?\d|['"\[{(]|(True|False|None)\b|\w+\(""")


class Example:
    """`page` holds all the blocks of the block's page, and `cache` the fixture files that were made so far."""

    def __init__(self, block, page, cache):
        self.block, self.page, self.cache = block, page, cache

    def check(self):
        block = self.block
        parsed = PARSERS[block.language](block.text) if block.language in PARSERS else None
        if "not run" in block.marks:
            for command in block.commands if block.is_shell else ():
                check_usage(command.words)
        elif block.is_shell:
            assert block.commands, f"{block} has no command. {HOW_TO_MARK}"
            for command in block.commands:
                self.run_command(command)
        elif block.language == "python":
            self.run_python(parsed)
        elif block.language == "yaml":
            self.run_yaml(parsed)
        else:
            assert block.language in PARSERS, f"{block} is in a language that is not tested. {HOW_TO_MARK}"

    def provide(self, text):
        """Write each file that `text` names and the folder lacks. The page's own files come before fixtures."""
        for name in dict.fromkeys(re.findall(r"[\w./-]+\.\w+", text)):
            parts = [block.text for block in self.page if block.marks.get("file") == name]
            fixture = self.block.substitutes.get(name, name)
            if Path(name).exists() or not (parts or fixture in FILES or fixture != name):
                continue
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            if parts:
                Path(name).write_text("\n".join(parts), encoding="utf-8")
                self.provide("\n".join(parts))
            else:
                shutil.copy(self._made(fixture), name)

    def _made(self, fixture):
        path = self.cache / fixture.replace("/", "-")
        if not path.exists() and (model := FILES[fixture](path)) is not None:
            onnx.save(model, path)
        return path

    def run_command(self, command):
        program, *arguments = command.words
        arguments, redirect = (arguments[:-2], arguments[-1]) if arguments[-2:-1] == [">"] else (arguments, None)
        assert program == "graphkit", f"Only graphkit is run, not `{command.line}`. {HOW_TO_MARK}"
        outputs = [name for flag, name in zip(["", *arguments], arguments, strict=False) if flag in ("-o", "--output")]
        if any(name.endswith((".svg", ".png", ".pdf")) for name in outputs) and not shutil.which("dot"):
            pytest.skip("Graphviz is not installed")
        if arguments[:1] != ["init"]:
            self.provide(" ".join(word for word in arguments if word not in outputs))
        result = invoke(arguments, command.status)
        assert all(Path(name).exists() for name in outputs if "{" not in name) or command.status, command.line
        if redirect:
            Path(redirect).write_text(result.stdout, encoding="utf-8")
        if "".join(command.shown).strip():
            check_output(command.shown, result)

    def run_yaml(self, content):
        operators = content.get("ops") if isinstance(content, dict) else None
        if operators and isinstance(operators[0], dict):
            self.count_with("example.yaml")
        else:
            self.provide(f"model.onnx {self.block.text}")
            Path("example.yaml").write_text(self.block.text, encoding="utf-8")
            invoke(["run", "example.yaml", "model.onnx"])

    def count_with(self, operator_file):
        """Loading it as an operator file keeps its operators out of the registry that other tests share."""
        self.provide("model.onnx")
        Path(operator_file).write_text(self.block.text, encoding="utf-8")
        uncounted = graphkit.analyze("model.onnx", ops=operator_file).unsupported_ops()
        assert not uncounted, f"{self.block} leaves {', '.join(uncounted)} uncounted"

    def run_python(self, tree):
        if re.search(r"^@(graphkit\.)?(op|decomposition)\(", self.block.text, re.MULTILINE):
            self.count_with("example.py")
            return
        self.provide(self.block.text)
        path = Path("example.py").absolute()
        path.write_text(self.block.text, encoding="utf-8")  # onnxscript and TorchScript read the source.
        tokens = tokenize.generate_tokens(io.StringIO(self.block.text).readline)
        comments = {token.start[0]: token.string.lstrip("# ") for token in tokens if token.type == tokenize.COMMENT}
        names = {"__name__": __name__}
        try:
            for statement in tree.body:
                for name in sorted(names_read(statement) & VARIABLES.keys() - names.keys()):
                    names[name] = VARIABLES[self.block.substitutes.get(name, name)]()
                if isinstance(statement, ast.Expr):
                    value = eval(compile(ast.Expression(statement.value), path, "eval"), names)
                    check_value(value, comments.get(statement.end_lineno, ""))
                else:
                    exec(compile(ast.Module([statement], []), path, "exec"), names)
        except ModuleNotFoundError as error:
            if error.name not in OPTIONAL_PACKAGES:
                raise
            pytest.skip(f"{error.name} is not installed")


def names_read(statement):
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}


def invoke(arguments, status=0):
    result = CliRunner().invoke(app, arguments, prog_name="graphkit", catch_exceptions=False)
    assert result.exit_code == status, f"graphkit {' '.join(arguments)}\n{result.output}\n{HOW_TO_MARK}"
    return result


def check_usage(words):
    """Parse a `graphkit` command line as the real one would be, without running it."""
    if words[0] != "graphkit":
        return
    arguments = list(takewhile(lambda word: not re.fullmatch(r"\d?[<>|&;]+\S*", word), words[1:]))
    root = typer.main.get_command(app)
    name = next((word for word in arguments if not word.startswith("-")), None)
    try:
        root.make_context("graphkit", list(arguments))
        if name is not None:
            assert name in root.commands, f"graphkit has no command {name!r}"
            root.commands[name].make_context(name, arguments[arguments.index(name) + 1 :])
    except typer.Exit as stop:  # `--help` and `--version` end the parsing.
        assert stop.exit_code == 0


def check_output(shown, result):
    """A line of `...` stands for any lines, times may differ, and the page may leave out standard error."""

    def normal(lines):
        return re.sub(r" *\b\d+\.\d\d s\b", " 0.00 s", "\n".join(line.rstrip() for line in lines).strip("\n")) + "\n"

    expected, *printed = map(normal, (shown, result.output.splitlines(), result.stdout.splitlines()))
    pattern = "".join(r"(?:.*\n)*" if line.strip() == "..." else re.escape(line) for line in expected.splitlines(True))
    changes = "".join(difflib.unified_diff(expected.splitlines(True), printed[0].splitlines(True), "page", "printed"))
    assert any(re.fullmatch(pattern, text) for text in printed), f"the output is not what the page shows:\n{changes}"


def check_value(value, comment):
    """A comment that starts with a value, as in `macs.at(batch=8)  # 96`, must start with the right one."""
    if value is not None and _STARTS_WITH_A_VALUE.match(comment):
        forms = [repr(value), ", ".join(map(repr, value))] if isinstance(value, tuple) else [repr(value)]
        is_right = any(re.match(rf"{re.escape(form)}(?![.,]?\d)", comment) for form in forms)
        assert is_right, f"the page says {comment}, but the value is {value!r}"
