# Porada, Sordoni and Cheung (2022): BERT-base for a million steps, four days on eight V100s.
model:
  tokenizer: google-bert/bert-base-uncased
  layers: 12
  hidden_size: 768
  heads: 12
  intermediate_size: 3072
  positions: 512
corpus:
  # The books' copyright status is doubtful; see docs/paper.md before using them.
  sources: ["wikimedia/wikipedia:20231101.en", lucadiliello/bookcorpusopen]
  sentences: english
  held_out: 0.001
training:
  steps: 1_000_000
  batch_size: 256
  length: 128
  learning_rate: 1e-4
  warmup_steps: 10_000
  checkpoint_every: 50_000
  checkpoint_at: [5_000, 10_000, 15_000, 20_000, 30_000, 40_000]
facts:
  source: leap-of-thought
  rules: paper
  sample: 711
trials:
  premises: 20
  repeats: 5
  backgrounds: null # a new one for each trial
  learning_rate: 1e-4
  validity: false
  transfer: false
trend:
  early: [50_000, 300_000]
  late: [750_000, 1_000_000]
finetune:
  tasks: [lot]
