# The small recipe on too little data to learn from. It shows that every stage runs.
name: smoke
model: HuggingFaceTB/SmolLM2-135M-Instruct
format: stream
seed: 0
far: 0.1
limits: {context: 2048, task: 256, step: 256, answer: 24}
lora: {rank: 16, alpha: 128, top_layers: 20}
data:
  tasks: {train: 20, validation: 4, calibration: 29, test: 8}
  faults_per_task: 2
bppo: {learning_rate: 1.5e-3, schedule: linear, batch_size: 1, paired_runs_per_task: 1, log_every: 4}
grpo: {learning_rate: 1.0e-5, warmup: 0, max_steps: 2, batch_size: 2, samples: 4, log_every: 1}
