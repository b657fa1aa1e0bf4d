"""The legacy layers as `nn.Module`s with their exact old behaviour."""
