"""Shows how a language model acquires knowledge while it pre-trains."""
