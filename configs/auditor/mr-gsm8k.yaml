# Natural errors in MR-GSM8K, on two CPU cores. Add data.path=FILE, in ProcessBench's schema,
# and model=FOLDER to start from the GSM8K auditor.
name: mr-gsm8k
model: HuggingFaceTB/SmolLM2-135M-Instruct
format: stream
seed: 0
far: 0.05
limits: {context: 1024, task: 160, step: 64, answer: 20}
lora: {rank: 16, alpha: 128, top_layers: 14}
data:
  source: runs
  shares: {validation: 0.05, calibration: 0.2, test: 0.25}
bppo: {learning_rate: 6.0e-4, schedule: linear, batch_size: 2, text_weight: 0.1, log_every: 20}
grpo: {learning_rate: 1.0e-5, schedule: linear, max_steps: 8, batch_size: 4, samples: 6, log_every: 1}
