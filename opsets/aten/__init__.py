"""aten"""
