"""What autograd keeps between passes, which depends on the order of calls."""

from migrate.codemods.registry import Example, register

register(
    "NUM021",
    "The values that a backward pass uses, and what is left in `.grad`.",
    Example(
        """
        loss = u.dot(weight.mv(v))
        u.data = F.normalize(weight.data.mv(v), dim=0)
        loss.backward()
        """,
        needs_run=True,
    ),
    module=__name__,
)
