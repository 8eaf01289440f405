"""A fast pass over the parameters of a stock transformers BERT, its loss, and cloze scoring."""
