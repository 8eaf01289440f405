# Real text and the paper's facts, at a size that a laptop finishes over lunch.
model:
  tokenizer: google-bert/bert-base-uncased
  layers: 2
  hidden_size: 128
  heads: 2
  intermediate_size: 512
  positions: 512
corpus:
  sources: ["wikimedia/wikipedia:20231101.en"]
  hub_documents: 5_000
  held_out: 0.02
training:
  steps: 4_200
  batch_size: 64
  micro_batch_size: 64
  length: 64
  learning_rate: 2e-3
  warmup_steps: 300
  checkpoint_every: 700
  log_every: 50
  held_out_every: 350
  held_out_rows: 1_024
facts:
  source: leap-of-thought
  rules: paper
  sample: 711
trials:
  premises: 20
  repeats: 5
  backgrounds: 5
  batch_size: 256 # the paper's, since the effect of a premise depends on it
  validity: false
  transfer: false
