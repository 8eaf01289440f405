"""Checkpoints, ours and other trainers': weights, Adam's state by parameter name, and its estimate."""
