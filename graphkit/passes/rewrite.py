"""A user's onnxscript rewrite rules."""

from dataclasses import dataclass

from graphkit.errors import counted
from graphkit.formats.python_file import blamed_on, load_object, split_reference
from graphkit.ir import Graph
from graphkit.passes import options
from graphkit.passes.base import REQUIRED, Outcome, Pass, Run, option


@dataclass
class Rewrite(Pass):
    """Apply your onnxscript rewrite rules. This runs the file."""

    rules: str = option(REQUIRED, options.text, "FILE.py:NAME, a rule, a list of rules or a rule set")

    def run(self, graph: Graph, run: Run) -> Outcome:
        from graphkit.passes.bridges.via_onnxscript import apply_rules, rule_set

        rules = rule_set(load_object(self.rules, run.folder), self.rules)
        with blamed_on(split_reference(self.rules, run.folder)[0]):
            count = apply_rules(graph, rules)
        return Outcome(f"{counted(count, 'rewrite')} by {self.rules}")
