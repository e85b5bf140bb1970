"""Builds decompositions: functions of standard operators that do what one node does."""
