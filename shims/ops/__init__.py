"""Old compiled ops. Each checks its arguments, and then runs in `plain` or on the `kernels`."""
