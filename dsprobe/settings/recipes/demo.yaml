# A generated world and a very small model: minutes on a laptop, with no network.
model:
  tokenizer: from-corpus
  layers: 2
  hidden_size: 64
  heads: 8
  intermediate_size: 256
  positions: 512
  dropout: 0
corpus:
  sources: [generated-world]
  held_out: 0.05
training:
  steps: 2_700
  batch_size: 64
  micro_batch_size: 64
  length: 20
  mask_rate: 0.35
  learning_rate: 5e-3
  warmup_steps: 100
  checkpoint_every: 450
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
swag:
  model: untrained
  train: generated-world
  eval: generated-world
  epochs: 4
  learning_rate: 1e-3
  warmup_share: 0.1
lot:
  model: untrained
  train: generated-world
  eval: generated-world
  epochs: 4
  batch_size: 16
  learning_rate: 1e-3
