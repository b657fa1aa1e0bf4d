"""Reads a class's Lua with an example in tow, and gives the PyTorch that it amounts to.

This is a partial evaluator. Tables, closures, flags and ranks are known now. Sizes, values, the
mode and whatever an earlier call may have left are known only at run time, and so become code.
Each line that is emitted runs at once on the example, which gives ranks and types without rules.

All that Lua can change lives in a `Box`, and every change goes through a journal. So a branch is
evaluated on both sides, each side is taken back, and what differs is joined through a variable.
A loop is evaluated until the set of boxes that it carries settles.

The life of a layer is such a loop too. A field that a pass changes is, on the next evaluation,
read from an attribute when the pass starts and stored when it ends. Nothing is assumed about it.
It is scratch only if no live statement depends on that read, and otherwise it is state.

Nothing is dropped on the strength of the example. What the code cannot follow becomes a guard
that raises, or an `Untranslatable`.
"""
