# The maths team on GSM8K, on two CPU cores. Add data.path=FOLDER, which holds train.jsonl and test.jsonl.
name: gsm8k
model: HuggingFaceTB/SmolLM2-135M-Instruct
format: stream
seed: 0
far: 0.05
limits: {context: 2048, task: 256, step: 256, answer: 40}
lora: {rank: 16, alpha: 128, top_layers: 20}
data:
  source: gsm8k
  tasks: {train: 1100, validation: 60, calibration: 400, test: 300}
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
  max_steps: 20
  batch_size: 4
  samples: 6
  save_every: 10
  log_every: 1
