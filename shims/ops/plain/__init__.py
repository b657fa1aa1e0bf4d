"""The ops in plain torch: the reference, the CPU path, and what is copied into `model.py`.

Their arguments are checked already, and coordinates are in float32.
"""
