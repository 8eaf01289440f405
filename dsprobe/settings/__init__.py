"""Recipes, and the overrides that a command gives."""
