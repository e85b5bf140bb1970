"""`ops`."""

from graphkit.cli.common import ModelArgument, Reading


def ops(model: ModelArgument, reading: Reading) -> None:
    from graphkit.views.json import to_json

    print(to_json(reading.costs(model)))
