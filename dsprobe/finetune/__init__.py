"""Fine-tuning on Accelerate: one loop, and tasks that are a reader and a head."""
