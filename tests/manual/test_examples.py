"""Every fenced block in the README and under docs/ is a test. docs/architecture.md says how to mark one."""

import pytest

from tests.manual.blocks import blocks_of
from tests.manual.fixtures import ROOT
from tests.manual.running import Example

PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
}
BLOCKS = {page: blocks_of(page, markdown) for page, markdown in PAGES.items()}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("fixtures")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:the model calls no")
@pytest.mark.parametrize("block", [each for page in BLOCKS.values() for each in page if not each.is_prose], ids=str)
def test_example(block, cache):
    Example(block, BLOCKS[block.page], cache).check()


def test_no_block_is_overlooked():
    for page, markdown in PAGES.items():
        outside = markdown.splitlines()
        for block in reversed(BLOCKS[page]):
            del outside[block.line - 1 : block.line + block.text.count("\n") + 1]
        assert not [line for line in outside if line.lstrip("> ").startswith(("```", "~~~"))], page


@pytest.mark.parametrize(
    ("markdown", "complaint"),
    [
        ("```sh\ngraphkit cost absent.onnx\n```", "absent.onnx"),
        ("```sh\ngraphkit cost linear.onnx  # exits with 3\n```", "graphkit cost"),
        ("```sh\nmake demo\n```", "Only graphkit is run"),
        ("```console\n$ graphkit cost linear.onnx\n...\nMACs 13*batch\n...\n```", "not what the page shows"),
        ("<!-- not run: it is large -->\n```sh\ngraphkit price big.onnx\n```", "no command 'price'"),
        ("<!-- not run: it is large -->\n```console\n$ graphkit cost big.onnx --colour | head\n```", "--colour"),
        ("<!-- not run: -->\n```sh\nmake demo\n```", "Only graphkit is run"),
        ("```python\ngraphkit.analyze('linear.onnx').total().at(batch=1)  # 120\n```", "the value is 12"),
        ("```yaml\npasses: [simplfy]\n```", "simplfy"),
        ("<!-- with: model.onnx=correlate.onnx -->\n```yaml\nops: [{op: Other, same_as: Relu}]\n```", "uncounted"),
        ("```js\nrun()\n```", "not tested"),
    ],
)
def test_a_wrong_example_fails(markdown, complaint, cache):
    (block,) = blocks_of("page.md", markdown)
    with pytest.raises(Exception, match=complaint):
        Example(block, [block], cache).check()


def test_output_may_be_shortened_and_a_status_expected(cache):
    text = (
        "```console\n$ graphkit cost linear.onnx --dim batch=1 \\\n  --budget macs=1 --format csv  # exits with 3\n"
        "...\n$ graphkit cost linear.onnx\nlinear.onnx: 1 node, symbolic\n...\n```"
    )
    (block,) = blocks_of("page.md", text)
    assert [command.status for command in block.commands] == [3, 0]
    Example(block, [block], cache).check()
