"""Escapes the names from a model, so that each output format shows them as plain text."""

import re

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_MARKUP = re.compile(r"[\\`*\[\]|~$<>&]|(?<![^\W_])_|_(?![^\W_])")  # an underscore within a word is no markup
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
_LATEX = {sign: f"\\{sign}" for sign in "#$%&_{}"} | {sign: f"{{{sign}}}" for sign in "[]*-'`\"!?,"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "≈": r"$\approx$", "≥": r"$\geq$", "≤": r"$\leq$",
    "\u00d7": r"$\times$", "…": r"\dots{}",
}  # fmt: skip
# Besides the special signs: what a line break would take for its argument, and pairs that a font would join.
_LATEX_SIGNS = re.compile(
    r"""[#$%&_{}\\~^|<>≈≥≤\u00d7]|^\s*[\[*]|([-'`,])(?=\1)|[!?](?=`)|[^\x00-\x7f\xc0-\xff]|[ÐÞðþ]"""
)


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that it cannot steer a terminal."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def for_spreadsheet(text: str) -> str:
    """`text` as a CSV cell that no spreadsheet runs as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def for_markdown(text: str) -> str:
    """`text` with its markup escaped, so that it shows literally, in a table cell too."""
    return _MARKUP.sub(lambda match: _ENTITIES.get(match[0], f"\\{match[0]}"), printable(text))


def for_latex(text: str) -> str:
    """`text` as LaTeX that sets it literally. A letter that pdfLaTeX's fonts lack is spelled out as its code."""

    def escaped(match: re.Match[str]) -> str:
        sign = match[0].strip()
        return _LATEX.get(sign) or f"{{[}}U+{ord(match[0][-1]):04X}{{]}}"

    return _LATEX_SIGNS.sub(escaped, printable(text))


def for_html(text: str) -> str:
    """`text` as an element's content or a quoted attribute."""
    import html  # its table of entities would slow every command's start

    return html.escape(printable(text))
