"""Searches for the order of a graph's nodes in which the fewest bytes are alive at once.

Which tensors are alive depends only on the set of nodes that have run, so a search over those sets finds the best
order. It is exhaustive while the sets are few, and keeps the most promising ones otherwise. A long graph is searched
in windows around its peaks, so that the time grows with its length and no faster.
"""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

_ALWAYS_EXHAUSTIVE = 20  # nodes
_WINDOW = 96  # nodes
_WORK = 600_000  # moves that the search of a whole graph may try, unless that leaves a node fewer than the least
_LEAST_MOVES, _MOST_MOVES = 12, 30_000  # for each node


class Task(NamedTuple):
    """A node as the search sees it. Tasks and tensors are numbers."""

    after: Sequence[int]  # the tasks that must run before it
    reads: Sequence[int]
    writes: Sequence[int]
    inner_bytes: int  # needed only while it runs


class Problem(NamedTuple):
    tasks: Sequence[Task]  # in an order in which they can run
    sizes: Sequence[int]  # of each tensor; those that no task writes are alive from the start
    kept: frozenset[int]  # the tensors that are alive to the end


def best_order(problem: Problem) -> tuple[list[int], bool]:
    """An order whose peak is no higher than that of the given one, and whether none can have a lower peak."""
    count = len(problem.tasks)
    order = min(list(range(count)), _depth_first(problem), key=lambda each: max(_Liveness(problem, each).during))
    moves = max(_LEAST_MOVES, min(_MOST_MOVES, _WORK // count)) if count > _ALWAYS_EXHAUSTIVE else 1 << 30
    floor = max(map(lambda task: _alone(problem, task), problem.tasks))  # noqa: C417
    is_exhaustive = False
    for shift in (0, _WINDOW // 2) if count > _WINDOW else (0,):
        live, reached = _Liveness(problem, order), floor
        windows = [range(max(start, 0), min(start + _WINDOW, count)) for start in range(-shift, count, _WINDOW)]
        peaks = {window: max(live.during[window.start : window.stop]) for window in windows}
        for window in sorted(windows, key=peaks.__getitem__, reverse=True):
            if peaks[window] <= reached:
                break
            found, peak, is_exhaustive = _search(_Window(problem, order, window, live), reached, peaks[window], moves)
            order[window.start : window.stop] = found
            reached = max(reached, peak)
    return order, (is_exhaustive and count <= _WINDOW) or max(_Liveness(problem, order).during) <= floor


def _alone(problem: Problem, task: Task) -> int:
    """The bytes that are alive while a task runs, in any order."""
    return sum(problem.sizes[tensor] for tensor in (*task.reads, *task.writes)) + task.inner_bytes


class _Liveness:
    """The bytes alive before and during each position of an order."""

    def __init__(self, problem: Problem, order: Sequence[int]) -> None:
        tasks, sizes = problem.tasks, problem.sizes
        self.last_use = [-1] * len(sizes)
        for position, index in enumerate(order):
            for tensor in (*tasks[index].reads, *tasks[index].writes):
                self.last_use[tensor] = position
        for tensor in problem.kept:
            self.last_use[tensor] = len(order)
        alive = sum(size for size, last in zip(sizes, self.last_use, strict=True) if last >= 0)
        alive -= sum(sizes[tensor] for task in tasks for tensor in task.writes)
        self.before, self.during = [], []
        for position, index in enumerate(order):
            _, reads, writes, inner_bytes = tasks[index]
            self.before.append(alive)
            alive += sum(sizes[tensor] for tensor in writes)
            self.during.append(alive + inner_bytes)
            alive -= sum(sizes[tensor] for tensor in (*reads, *writes) if self.last_use[tensor] == position)


def _depth_first(problem: Problem) -> list[int]:
    """Finish one branch before starting the next, and start with the one that needs most beyond its result."""
    tasks = problem.tasks
    results = [sum(problem.sizes[tensor] for tensor in task.writes) for task in tasks]
    needs: list[int] = []
    for task in tasks:
        needs.append(max([_alone(problem, task), *(needs[source] for source in task.after)]))
    sources = {source for task in tasks for source in task.after}
    stack = [(index, False) for index in reversed(range(len(tasks))) if index not in sources]
    order: dict[int, None] = {}
    while stack:
        index, is_ready = stack.pop()
        if is_ready:
            order[index] = None
        elif index not in order:
            stack.append((index, True))
            ranked = sorted(tasks[index].after, key=lambda each: (needs[each] - results[each], -each))
            stack += ((source, False) for source in ranked)
    return list(order)


class _Window:
    """A stretch of an order, which may be rearranged while the rest stays. A set of its tasks is a bit mask."""

    def __init__(self, problem: Problem, order: Sequence[int], positions: range, live: _Liveness) -> None:
        self.tasks, self.alive = order[positions.start : positions.stop], live.before[positions.start]
        bits, tasks = {index: bit for bit, index in enumerate(self.tasks)}, [problem.tasks[each] for each in self.tasks]
        self.after = [sum(1 << bits[source] for source in set(task.after) if source in bits) for task in tasks]
        self.followers: list[list[int]] = [[] for _ in tasks]
        users: dict[int, int] = {}
        for bit, task in enumerate(tasks):
            for source in bits.keys() & task.after:
                self.followers[bits[source]].append(bit)
            for tensor in (*task.reads, *task.writes):
                users[tensor] = users.get(tensor, 0) | 1 << bit
        self.written = [sum(problem.sizes[tensor] for tensor in task.writes) for task in tasks]
        self.needed = [size + task.inner_bytes for size, task in zip(self.written, tasks, strict=True)]
        # For each task, the tensors that are freed once all of these users have run.
        self.frees = [
            [
                (users[each], problem.sizes[each])
                for each in (*task.reads, *task.writes)
                if live.last_use[each] < positions.stop
            ]
            for task in tasks
        ]


class _State(NamedTuple):
    peak: int
    alive: int
    ready: tuple[int, ...]
    trail: "tuple[int, object] | None"  # the last task, and the trail before it


def _search(window: _Window, floor: int, to_beat: int, moves: int) -> tuple[Sequence[int], int, bool]:
    """The best order found, its peak, and whether the search was exhaustive. No peak counts as lower than `floor`."""
    states = {0: _State(floor, window.alive, tuple(bit for bit, after in enumerate(window.after) if not after), None)}
    is_exhaustive = True
    for _ in window.tasks:
        following: dict[int, _State] = {}
        left = moves
        for done, state in heapq.nsmallest(moves, states.items(), key=lambda entry: entry[1][:2]):
            if left <= 0:
                break
            left -= len(state.ready)
            _extend(window, done, state, to_beat, following)
        is_exhaustive = is_exhaustive and left > 0 and len(states) <= moves
        if not following:
            return window.tasks, to_beat, is_exhaustive
        states = following
    (last,) = states.values()
    order, trail = [], last.trail
    while trail is not None:
        order.append(window.tasks[trail[0]])
        trail = trail[1]  # type: ignore[assignment]
    return order[::-1], last.peak, is_exhaustive


def _extend(window: _Window, done: int, state: _State, to_beat: int, following: dict[int, _State]) -> None:
    options = []
    for bit in state.ready:
        peak, now_done = max(state.peak, state.alive + window.needed[bit]), done | 1 << bit
        if peak >= to_beat:
            continue
        freed = sum(size for users, size in window.frees[bit] if users & now_done == users)
        options.append((bit, now_done, peak, state.alive + window.written[bit] - freed))
        if peak == state.peak and freed >= window.written[bit]:
            options = options[-1:]  # A task that raises neither the peak nor what is alive is best run at once.
            break
    for bit, now_done, peak, alive in options:
        if now_done not in following or peak < following[now_done].peak:
            unlocked = [each for each in window.followers[bit] if window.after[each] & now_done == window.after[each]]
            ready = (*(each for each in state.ready if each != bit), *unlocked)
            following[now_done] = _State(peak, alive, ready, (bit, state.trail))
