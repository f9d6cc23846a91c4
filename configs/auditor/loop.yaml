# One round of `forewarn loop` on a CPU. Its --model replaces this one.
name: loop
model: HuggingFaceTB/SmolLM2-135M-Instruct
format: stream
seed: 0
far: 0.05
limits: {context: 2048, task: 256, step: 256, answer: 32}
lora: {rank: 16, alpha: 128, top_layers: 20}
data:
  shares: {calibration: 0.15, test: 0.2}
bppo: {learning_rate: 3.0e-4, schedule: linear, batch_size: 1, text_weight: 0.2, trail: 4, log_every: 20}
grpo: {learning_rate: 1.0e-5, warmup: 0, max_steps: 2, batch_size: 4, samples: 6, temperature: 1.2, log_every: 1}
