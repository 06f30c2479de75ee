"""Paddle as the rest of the runner uses it: the device, tensors, memory, seeds and flags."""
