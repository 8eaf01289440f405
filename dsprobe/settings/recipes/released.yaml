# What `dsprobe intervene --model` starts from.
model:
  tokenizer: from-model
corpus:
  sources: ["wikimedia/wikipedia:20231101.en"]
  hub_documents: 500 # some 20,000 rows, for backgrounds and for estimating Adam's state
  held_out: 0
training:
  length: 64
trials:
  batch_size: 64
  backgrounds: 5
