"""The plugins' definitions in plain loops, written from their kernels' arithmetic and not from the decompositions."""

from itertools import product
from math import ceil, cos, floor, log2, radians, sin, sqrt

import numpy as np


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def pixel(image, *index):
    """Of an image [C, ...]; 0 outside it."""
    is_inside = all(0 <= i < size for i, size in zip(index, image.shape[1:], strict=True))
    return image[:, *index].astype(np.float64) if is_inside else np.zeros(len(image))


def linear(image, *point):
    corners = product(*((floor(p), floor(p) + 1) for p in point))
    return sum(np.prod(1 - np.abs(np.subtract(point, corner))) * pixel(image, *corner) for corner in corners)


def deformable_attention(value, maps, locate, weights, starts=None):
    """`locate(n, q, m, level, p)` gives (x, y) in 0..1; `weights` is [N,Q,M,L,P]."""
    starts = np.cumsum([0, *np.prod(maps, 1)]) if starts is None else starts
    result = np.zeros((*weights.shape[:3], value.shape[3]))
    for n, q, m, level, p in np.ndindex(weights.shape):
        height, width = maps[level]
        image = value[n, starts[level] : starts[level] + height * width, m].T.reshape(-1, height, width)
        x, y = locate(n, q, m, level, p)
        result[n, q, m] += weights[n, q, m, level, p] * linear(image, float(y) * height - 0.5, float(x) * width - 0.5)
    return result


def attention_with_offsets(value, maps, references, offsets, weights):
    points, groups = weights.shape[3] // len(maps), references.shape[3] // 2

    def locate(n, q, m, level, p):
        k, g = level * points + p, p % groups
        x = references[n, q, 0, 2 * g] + offsets[n, q, m, 2 * k] / maps[level][1]
        return x, references[n, q, 0, 2 * g + 1] + offsets[n, q, m, 2 * k + 1] / maps[level][0]

    return deformable_attention(value, maps, locate, weights.reshape(*weights.shape[:3], len(maps), points))


def _padded(p, size, padding, is_aligned):
    if padding == 2:
        low, span = (0, size - 1) if is_aligned else (-0.5, size)
        p = low + span - abs((p - low) % (2 * span) - span)
    return min(max(p, 0), size - 1) if padding else p


def _cubic_weight(distance, a=-0.75):
    d = abs(distance)
    return ((a + 2) * d - (a + 3)) * d * d + 1 if d <= 1 else a * (((d - 5) * d + 8) * d - 4)


def grid_sample(x, grid, mode, padding, is_aligned):
    """PyTorch's, which pads the point itself, except in cubic mode, where it pads each tap."""
    sizes = x.shape[2:]
    result = np.zeros((*x.shape[:2], *grid.shape[1:-1]))

    def padded(point):
        return [_padded(p, size, padding, is_aligned) for p, size in zip(point, sizes, strict=True)]

    for n, *place in np.ndindex(grid.shape[:-1]):
        pairs = zip(grid[n, *place][::-1].astype(float), sizes, strict=True)
        point = [(u + 1) * (size - 1) / 2 if is_aligned else ((u + 1) * size - 1) / 2 for u, size in pairs]
        if mode == 2:
            for tap in product(*(range(floor(p) - 1, floor(p) + 3) for p in point)):
                weight = np.prod([_cubic_weight(p - t) for p, t in zip(point, tap, strict=True)])
                result[n, :, *place] += weight * pixel(x[n], *map(round, padded(tap)))
        else:
            point = padded(point)
            result[n, :, *place] = pixel(x[n], *map(round, point)) if mode else linear(x[n], *point)
    return result


def rotate(image, angle, centre, is_nearest):
    (cx, cy), t = map(float, centre), radians(angle)
    result = np.zeros(image.shape)
    for i, j in np.ndindex(image.shape[1:]):
        u, v = j + 0.5 - cx, i + 0.5 - cy
        x, y = u * cos(t) - v * sin(t) + cx - 0.5, u * sin(t) + v * cos(t) + cy - 0.5
        result[:, i, j] = pixel(image, round(y), round(x)) if is_nearest else linear(image, y, x)
    return result


def deform_conv(x, offset, mask, weight, bias, stride, padding, dilation):
    filters, per_group, rows, columns = weight.shape
    channels, taps = x.shape[1], rows * columns
    per_offset_group = channels // (offset.shape[1] // (2 * taps))
    filters_per_group = filters // (channels // per_group)
    result = np.zeros((len(x), filters, *offset.shape[2:]))
    for n, c, a, b, i, j in np.ndindex(len(x), channels, rows, columns, *offset.shape[2:]):
        k = c // per_offset_group * taps + a * columns + b
        y = i * stride[0] - padding[0] + a * dilation[0] + float(offset[n, 2 * k, i, j])
        across = j * stride[1] - padding[1] + b * dilation[1] + float(offset[n, 2 * k + 1, i, j])
        sample = linear(x[n, c : c + 1], y, across)[0] * (1 if mask is None else mask[n, k, i, j])
        group = slice(c // per_group * filters_per_group, (c // per_group + 1) * filters_per_group)
        result[n, group, i, j] += sample * weight[group, c % per_group, a, b]
    return result if bias is None else result + bias[:, None, None]


def bev_pool(depth, features, at_depth, at_feature, cells, starts, lengths, height, width):
    rows = features.reshape(-1, features.shape[-1])
    result = np.zeros((height * width, rows.shape[1]))
    for start, length in zip(starts, lengths, strict=True):
        result[cells[start]] = sum(depth.flat[at_depth[r]] * rows[at_feature[r]] for r in range(start, start + length))
    return result.reshape(1, height, width, -1)


def roi_align(x, box, size, scale, ratio, is_aligned):
    """The means of one box's bins."""
    image = x[int(box[0])]
    x1, y1, x2, y2 = np.array(box[1:], float) * scale - 0.5 * is_aligned
    bins = [max(side, 0 if is_aligned else 1) / count for side, count in zip((y2 - y1, x2 - x1), size, strict=True)]
    counts = [ratio if ratio > 0 else ceil(side) for side in bins]
    height, width = image.shape[1:]
    result = np.zeros((len(image), *size))
    for i, j, a, b in np.ndindex(*size, *counts):
        y, across = y1 + (i + (a + 0.5) / counts[0]) * bins[0], x1 + (j + (b + 0.5) / counts[1]) * bins[1]
        if -1 <= y <= height and -1 <= across <= width:
            result[:, i, j] += linear(image, np.clip(y, 0, height - 1), np.clip(across, 0, width - 1)) / np.prod(counts)
    return result


def multi_level_roi_align(maps, box, size, strides, finest, factor, ratio, is_aligned):
    image, x1, y1, x2, y2 = map(float, box)
    level = int(np.clip(floor(log2(sqrt((x2 - x1) * (y2 - y1)) / finest + 1e-6)), 0, len(maps) - 1))
    if factor > 0:
        cx, cy, w, h = (x1 + x2) / 2, (y1 + y2) / 2, (x2 - x1 + 1) * factor - 1, (y2 - y1 + 1) * factor - 1
        x1, y1, x2, y2 = cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2
    return roi_align(maps[level], (image, x1, y1, x2, y2), size, 1 / strides[level], ratio, is_aligned)
