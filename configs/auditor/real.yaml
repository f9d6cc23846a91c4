# SmolLM2-135M on real agents' own mistakes. Add data.path=PATH, with any runs that have outcomes.
name: real
model: HuggingFaceTB/SmolLM2-135M-Instruct
format: stream
precision: auto
signs: 256
seed: 0
far: 0.05
promise: expected
limits: {context: 2048, task: 64, step: 40, answer: 8, briefing: 16}
# Sized for two CPU cores. With a GPU, leave out `depth` and raise `top_layers` and `limits`.
lora: {rank: 64, alpha: 128, depth: 3, top_layers: 1}
data:
  source: runs
  all_failures: true
  shares: {validation: 0.1, calibration: 0.2, test: 0.2}
bppo:
  learning_rate: 2.0e-3
  schedule: linear
  epochs: 10
  batch_size: 2
  text_weight: 0
  # Pairs have only hard labels, and at equal weight the model learns their tasks by heart.
  verdict_weight: 32
  outcome_weight: 0.2
  teacher_share: 0.9
  keep_best: true
  save_every: 250
  log_every: 50
grpo:
  answers: first_alarm
  learning_rate: 2.0e-4
  schedule: linear
  max_steps: 40
  batch_size: 4
  samples: 256
  kl: 0.3
  keep_best: true
  save_every: 20
  log_every: 10
