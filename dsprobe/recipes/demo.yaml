# A generated world and a very small model: minutes on a laptop, with no network.
model:
  tokenizer: from-corpus
  layers: 2
  hidden_size: 64
  heads: 2
  intermediate_size: 256
  positions: 512
  dropout: 0
corpus:
  sources: [generated-world]
  held_out: 0.05
training:
  steps: 2_400
  batch_size: 64
  micro_batch_size: 64
  length: 24
  mask_rate: 0.25
  learning_rate: 3e-3
  warmup_steps: 100
  checkpoint_every: 400
  checkpoint_at: [100, 200]
  log_every: 25
  held_out_every: 100
  held_out_rows: 512
facts:
  source: generated-world
  rules: strict
  sample: 144
trials:
  premises: 8
  repeats: 3
  backgrounds: 6
