"""Which new layer, tensor and weight stands for which old one."""
