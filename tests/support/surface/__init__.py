"""The public surface, gathered through public doors only, so that the same code can describe any release.

A surface is a tree of dictionaries. A value that is a dictionary is a named part; any other is a trait, whose
rule is in `comparison`.
"""
