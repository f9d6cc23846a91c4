# SmolLM2-135M on the practice teams, on two CPU cores.
name: small
model: HuggingFaceTB/SmolLM2-135M-Instruct
format: stream
precision: auto
seed: 0
far: 0.05
limits: {context: 2048, task: 256, step: 256, answer: 32}
lora: {rank: 16, alpha: 128, top_layers: 20}
data:
  tasks: {train: 400, validation: 60, calibration: 160, test: 200}
  faults_per_task: 10
bppo:
  learning_rate: 6.0e-4
  schedule: linear
  batch_size: 1
  paired_runs_per_task: 1
  text_weight: 0.2
  log_every: 20
grpo:
  learning_rate: 1.0e-5
  schedule: linear
  max_steps: 32
  batch_size: 4
  samples: 6
  # A confident model gives equal rewards at 1.0, and such a group teaches nothing.
  temperature: 1.2
  save_every: 8
  log_every: 1
