ops:
  - op: [BlockMix, BlockMix2]
    domain: acme
    inputs: {x: [..., D], w: [D, E]}
    outputs: {y: [..., E * attrs.repeat]}
    attrs: {repeat: 1}
    macs: size(x) * E
  - op: FastRelu
    same_as: Relu
  - op: FasterRelu
    same_as: LeakyRelu
    attrs: {alpha: 0.5}
  - op: Formulas
    inputs: {x: [_, 2 * H], k: , sizes: [_]}
    outputs: {y: ["min(H, 9)", "ceil_div(x[-1], 3)"]}
    macs: rank(x) + x[-1] + attrs.kernel[0] + prod(attrs.kernel) + value(k) + value(sizes)[0]
    flops: 2 * 38 + attrs.kernel[0] ** 2 + 7 % 3 + max(H, 1) * 4 // 2 - 2
  - op: Packed
    inputs: {x: , codes: , scale: }
    outputs: {y: x}
    dtypes: {y: float16}
    quantized: [codes]
    settings: [scale]
    macs: 0
    flops: size(x)
  - op: Pick
    inputs: {x: [N, D]}
    outputs: {y: [data(N), D]}
    dtypes: {y: x}
    macs: 0
