# Dense peak rates, without structured sparsity. A type is left out if the device lacks it or no figure was found.
sources: >-
  These are the makers' figures as other projects quote them (ai-dynamo/aiconfigurator, stas00/ml-engineering, and
  copies of NVIDIA's briefs). No datasheet was read at first hand.
devices:
  - name: a100-40
    peak_flops: {float32: 19.5T, tf32: 156T, float16: 312T, bfloat16: 312T, int8: 624T}
    bandwidth: 1555GB/s
    memory: 40GB
  - name: a100-80
    note: SXM
    peak_flops: {float32: 19.5T, tf32: 156T, float16: 312T, bfloat16: 312T, int8: 624T}
    bandwidth: 2039GB/s
    memory: 80GB
  - name: h100
    note: SXM
    peak_flops: {float32: 67T, tf32: 494.5T, float16: 989T, bfloat16: 989T, float8: 1979T, int8: 1979T}
    bandwidth: 3350GB/s
    memory: 80GB
  - name: h100-pcie
    peak_flops: {float32: 51T, tf32: 378T, float16: 756T, bfloat16: 756T, float8: 1513T, int8: 1513T}
    bandwidth: 2000GB/s
    memory: 80GB
  - name: h200
    peak_flops: {float32: 67T, tf32: 494.5T, float16: 989T, bfloat16: 989T, float8: 1979T, int8: 1979T}
    bandwidth: 4800GB/s
    memory: 141GB
  - name: l40s
    peak_flops: {float32: 91.6T, tf32: 183T, float16: 362T, bfloat16: 362T, float8: 733T, int8: 733T}
    bandwidth: 864GB/s
    memory: 48GB
  - name: l4
    peak_flops: {float32: 30.3T, float16: 121T, bfloat16: 121T, float8: 242T, int8: 242T}
    bandwidth: 300GB/s
    memory: 24GB
  - name: t4
    peak_flops: {float32: 8.1T, float16: 65T, int8: 130T}
    bandwidth: 320GB/s
    memory: 16GB
  - name: rtx4090
    note: float32 accumulation
    peak_flops: {float32: 82.6T, float16: 165.2T, bfloat16: 165.2T, float8: 330.3T, int8: 660.6T}
    bandwidth: 1008GB/s
    memory: 24GB
  - name: mi300x
    peak_flops: {float32: 163.4T, tf32: 653.7T, float16: 1300T, bfloat16: 1300T, float8: 2600T, int8: 2600T}
    bandwidth: 5300GB/s
    memory: 192GB
  - name: jetson-agx-orin
    note: GPU only
    peak_flops: {float32: 5.3T, float16: 43T, bfloat16: 43T, int8: 85T}
    bandwidth: 204.8GB/s
    memory: 64GB
  - name: jetson-orin-nano
    note: Super
    peak_flops: {float32: 2T, float16: 17T, bfloat16: 17T, int8: 33T}
    bandwidth: 102GB/s
    memory: 8GB
