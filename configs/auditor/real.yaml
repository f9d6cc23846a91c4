# SmolLM2-135M on real agents' own mistakes. Add data.path=PATH, with any runs that have outcomes.
name: real
model: HuggingFaceTB/SmolLM2-135M-Instruct
format: stream
precision: auto
signs: 128
seed: 0
far: 0.05
promise: expected
limits: {context: 2048, task: 64, step: 40, answer: 8, briefing: 16}
# A verdict needs no more than the middle layers, and leaving out the rest saves two fifths of the time.
lora: {rank: 64, alpha: 128, depth: 18, top_layers: 6}
data:
  source: runs
  shares: {validation: 0.1, calibration: 0.2, test: 0.2}
bppo:
  learning_rate: 1.0e-3
  schedule: linear
  epochs: 3
  batch_size: 1
  text_weight: 0
  outcome_weight: 0.2
  teacher_share: 0.5
  keep_best: true
  save_every: 200
  log_every: 25
grpo:
  answers: first_alarm
  learning_rate: 1.0e-4
  schedule: linear
  max_steps: 40
  batch_size: 4
  samples: 256
  kl: 0.3
  keep_best: true
  save_every: 20
  log_every: 10
