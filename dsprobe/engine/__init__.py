"""The only importer of DeepSpeed: its configuration, its processes, one update, and its state."""
