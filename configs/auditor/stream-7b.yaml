# `real`'s method on a model that also writes its reasons, with LoRA, for one 80 GB GPU.
# The learning rates are untuned starting points.
name: stream-7b
model: Qwen/Qwen2.5-7B-Instruct
format: stream
evidence: true
signs: 256
precision: bfloat16
gradient_checkpointing: true
far: 0.05
limits: {context: 8192, task: 1024, step: 1024, answer: 96, briefing: 1536}
lora: {rank: 32, alpha: 64}
data:
  path: ZBox008003/AFTraj
  shares: {validation: 0.1}
  all_failures: true
  learned_labels: true
bppo:
  learning_rate: 1.0e-4
  schedule: cosine
  epochs: 3
  batch_size: 8
  beta: 0.1
  outcome_weight: 0.2
  # Less than `real` has, since this model can read much that the checks cannot.
  teacher_share: 0.25
  keep_best: true
grpo:
  answers: first_alarm
  learning_rate: 5.0e-6
  epochs: 1
  batch_size: 16
  samples: 8
  kl: 0.3
  save_every: 20
  log_every: 1
