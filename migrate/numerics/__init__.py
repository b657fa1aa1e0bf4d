"""Two tensors in, a verdict out. It serves convert, check and diff."""
