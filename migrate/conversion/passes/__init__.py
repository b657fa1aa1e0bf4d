"""Rewrites of the IR, in the order in which they run.

1. cells, with stock_cells: makes a module of each hand-built LSTM, GRU or RNN step.
2. zero_based: with `--zero-based`, ids count from 0.
3. simplify: drops unread steps, and tidies expressions.
4. outline, with residuals: makes modules of the author's containers and of repeated parts.
5. variations: finds blocks that are alike but for one member, as the levels of an hourglass are.
6. inline: dissolves branches that are used in one place.
7. names: names attributes, before merge compares them.
8. merge, with class_arguments: makes one class of the blocks that have one structure.
9. class_names: names those classes.
"""
