"""What a model is trained to predict: how text and premises become batches, and batches a loss."""
