"""Rewrites of the IR, in the order in which they run.

1. zero_based: with `--zero-based`, ids count from 0.
2. simplify: drops unread steps, and tidies expressions.
3. outline: makes modules of the author's containers and of repeated parts.
4. residuals: recognises kinds of block, as outline makes them.
5. merge: folds repeats, and makes one class of the blocks that have one structure.
6. class_arguments: chooses the parameters of each merged class.
7. names: names attributes (before merge compares them), and classes.
"""
