# Both runs of `dsprobe calibrate`, which gives each its world and its seeds.
model:
  tokenizer: from-corpus
  layers: 2
  hidden_size: 64
  heads: 4
  intermediate_size: 256
  dropout: 0
corpus:
  sources: [inheriting-world-0]
training:
  steps: 4_000
  batch_size: 64
  micro_batch_size: 64
  length: 15 # two sentences
  mask_rate: 0.3
  learning_rate: 3e-3
  warmup_steps: 100
  checkpoint_every: 800
  checkpoint_at: [100, 200, 400, 3_600]
  held_out_every: 200
  held_out_rows: 512
facts:
  source: inheriting-world-0
  sample: 240
trials:
  premises: 10
  repeats: 3
  backgrounds: 6
  validity: false
