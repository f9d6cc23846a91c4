# SmolLM2-135M on a real help-desk agent's runs and the simulated practice teams', on two CPU cores.
name: small
model: HuggingFaceTB/SmolLM2-135M-Instruct
format: stream
precision: auto
evidence: true
signs: 32
seed: 0
far: 0.05
limits: {context: 2048, task: 256, step: 256, answer: 32, briefing: 16}
lora: {rank: 16, alpha: 128, top_layers: 20}
data:
  domains: [shopping, maths, lookup, coding, helpdesk]
  tasks: {train: 400, validation: 40, calibration: 160, test: 200, sample: 200}
  faults_per_task: 10
  learned_labels: true
bppo:
  learning_rate: 6.0e-4
  schedule: linear
  batch_size: 1
  paired_runs_per_task: 1
  text_weight: 0.2
  log_every: 20
grpo:
  answers: first_alarm
  learning_rate: 1.0e-5
  schedule: linear
  max_steps: 8
  batch_size: 4
  samples: 256
  kl: 0.3
  log_every: 1
