"""bevformer"""
