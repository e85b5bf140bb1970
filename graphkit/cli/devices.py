"""The command `graphkit devices`, and the option `--device` of other commands."""

from typing import Annotated

import typer

from graphkit.cli.output import Format, FormatOption, show, show_blocks

DeviceOption = Annotated[
    str | None, typer.Option("--device", metavar="h100", help="A name from `graphkit devices`, or a YAML file.")
]


def devices(format: FormatOption = Format.table) -> None:
    """List the devices that --device knows, with their peak rates and memory."""
    from graphkit.formats import devices as shipped
    from graphkit.views.data.csv import Field, csv_text
    from graphkit.views.data.json import dumps
    from graphkit.views.text.devices import device_blocks, listed_types

    known = list(shipped.devices().values())
    if format == Format.json:
        show(dumps({"devices": [each.to_dict() for each in known], "sources": shipped.sources()}))
    elif format == Format.csv:
        types = listed_types(known)
        rows: list[list[Field]] = [["name", *types, "bandwidth", "memory_bytes", "note"]]
        rows += [[d.name, *map(d.peak_flops.get, types), d.bandwidth, d.memory_bytes, d.note] for d in known]
        show(csv_text(rows))
    else:
        show_blocks(device_blocks(known, shipped.sources()), format)
