"""A very small random model of any transformers architecture, with a tokenizer for a few facts."""
