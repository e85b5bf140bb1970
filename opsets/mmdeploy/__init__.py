"""mmdeploy"""
