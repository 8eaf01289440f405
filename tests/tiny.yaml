extends: demo
model: {hidden_size: 32, heads: 2, intermediate_size: 64}
training:
  steps: 30
  batch_size: 16
  micro_batch_size: 8
  length: 32
  mask_rate: 0.15
  learning_rate: 3e-3
  warmup_steps: 5
  checkpoint_every: 10
  log_every: 4
  held_out_every: 15
  held_out_rows: 40
facts: {sample: 16}
trials: {premises: 4, repeats: 2, backgrounds: 2, batch_size: 24}
