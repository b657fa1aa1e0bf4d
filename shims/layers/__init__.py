"""The layers of `nn`, with their `cudnn` twins, a file per family."""
