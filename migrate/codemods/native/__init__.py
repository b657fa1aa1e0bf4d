"""Reads and edits the C++ and CUDA sources of extensions. Their rules are `rules/cpp_*.py`."""
