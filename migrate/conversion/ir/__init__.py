"""The intermediate representation (IR) between shims and source code."""
