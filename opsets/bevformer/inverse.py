"""The inverse of a matrix."""

from graphkit.ops import op

from ..common.inverse import Inverse


@op("InverseTRT")
class InverseTRT(Inverse):
    pass
