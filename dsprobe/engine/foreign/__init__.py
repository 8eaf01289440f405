"""Optimizer state that other trainers wrote."""
