"""The operators of mmdeploy and mmcv. Each of the two exporters also writes the other's domain."""

DOMAINS = ("mmdeploy", "mmcv")
