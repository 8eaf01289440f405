# The demo's generated world, for a very small causal model: minutes on a laptop, with no network.
extends: demo
model:
  architecture: gpt_neox
  heads: 4
training:
  steps: 1_800
  learning_rate: 3e-3
  checkpoint_every: 300
