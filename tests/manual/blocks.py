"""Finds the fenced blocks of a Markdown page, and the comments that say how to test them."""

import re
import shlex
import textwrap
from dataclasses import dataclass, field

_FENCED = re.compile(
    r"(?P<marks>(?:^ *<!--.*-->\n+)*)^ *(?P<fence>`{3,}|~{3,}) *(?P<language>\w*).*\n"
    r"(?P<text>(?:.*\n)*?) *(?P=fence) *$",
    re.MULTILINE,
)
_MARK = re.compile(r"<!-- *(not run|file|with): *(\S.*?) *-->")


@dataclass
class Command:
    """One line of a shell block, with the output that the page shows under it."""

    line: str
    shown: list[str] = field(default_factory=list)

    @property
    def words(self):
        return shlex.split(self.line, comments=True)

    @property
    def status(self):
        """A command must succeed, unless its comment says `exits with N`."""
        found = re.search(r"#.*\bexits with (\d+)", self.line)
        return int(found[1]) if found else 0


@dataclass
class Block:
    page: str
    line: int
    language: str
    text: str
    marks: dict[str, str]

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def has_prompts(self):
        return self.language == "console" or (self.language in ("", "text") and self.text.startswith("$ "))

    @property
    def is_shell(self):
        return self.has_prompts or self.language in ("sh", "bash", "shell")

    @property
    def is_prose(self):
        """A diagram or a sample of output has nothing to run."""
        return self.language in ("", "text") and not self.has_prompts

    @property
    def substitutes(self):
        """The fixtures that stand in for others here, by the name that the block uses."""
        return dict(pair.split("=") for pair in self.marks.get("with", "").split())

    @property
    def commands(self):
        commands = []
        for line in self.text.replace("\\\n", " ").splitlines():
            if not self.has_prompts or line.startswith("$ "):
                commands.append(Command(line.removeprefix("$ ")))
            elif commands:
                commands[-1].shown.append(line)
        return [command for command in commands if command.words]


def blocks_of(page, markdown):
    return [
        Block(
            page=page,
            line=markdown.count("\n", 0, found.start("fence")) + 1,
            language=found["language"],
            text=textwrap.dedent(found["text"]),
            marks=dict(_MARK.findall(found["marks"])),
        )
        for found in _FENCED.finditer(markdown)
    ]
