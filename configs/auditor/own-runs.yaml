# A few dozen long runs of your own, on a CPU. Add data.path=FOLDER, which holds the splits.
name: own-runs
model: HuggingFaceTB/SmolLM2-135M-Instruct
format: stream
seed: 0
far: 0.05
# Shorter steps hide the source of many a value, and a sound step then looks like a fault.
limits: {context: 6144, task: 96, step: 384, answer: 32}
lora: {rank: 16, alpha: 128, top_layers: 20}
data:
  source: runs
bppo: {learning_rate: 4.0e-4, schedule: linear, batch_size: 1, paired_runs_per_task: 1, text_weight: 0.2, trail: 8, save_every: 20}
grpo: {learning_rate: 1.0e-5, warmup: 0, max_steps: 2, batch_size: 2, samples: 6, log_every: 1}
