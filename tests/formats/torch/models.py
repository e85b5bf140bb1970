"""Small modules that the PyTorch tests share."""

from torch import nn


class Calling(nn.Module):
    """Runs a function, and owns the given modules."""

    def __init__(self, function, **modules):
        super().__init__()
        self.function = [function]
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, *args):
        return self.function[0](*args)


class Parent(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)

    def other(self, x):
        return self.inner(x)


class Tangled(nn.Module):
    """Every way to reach a module. It takes [1, 10], and each Linear costs 100 MACs a call."""

    def __init__(self):
        super().__init__()
        self.twice = nn.Linear(10, 10)
        self.left = Parent(nn.Linear(10, 10))
        self.right = Parent(self.left.inner)
        self.helper = Parent(nn.Linear(10, 10))
        self.unused = nn.Linear(10, 10)
        self.listed = nn.ModuleList([nn.Linear(10, 10), nn.ReLU()])

    def forward(self, x):
        x = self.twice(x) + self.twice(x)
        x = self.helper.other(self.right(self.left(x)))
        for layer in self.listed:
            x = layer(x)
        return x


TANGLED_MACS = {
    "": 600, "twice": 200, "left": 100, "left.inner": 200, "right": 100, "helper": 0, "helper.inner": 100,
    "unused": 0, "listed": 0, "listed.0": 100, "listed.1": 0,
}  # fmt: skip
