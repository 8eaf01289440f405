"""A run's folder: its manifest, its lock, its corpus, and checking that nothing has changed."""
