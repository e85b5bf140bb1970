"""The TensorRT plugins of BEVFormer_tensorrt. Its exporter writes them without a domain, so any domain matches."""
