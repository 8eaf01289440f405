"""Interventions: one update on a batch with injected premises, at every checkpoint."""
