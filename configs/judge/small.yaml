# The first layer of SmolLM2-135M on simulated debates, on one CPU core.
name: small
model: HuggingFaceTB/SmolLM2-135M-Instruct
precision: auto
high_routed_low: 0.01
# One layer can weigh the prompt's facts. To learn from real debaters' words too, leave out `depth`.
lora: {rank: 64, alpha: 128, depth: 1}
data: {train: 6000, calibration: 2400, debates_per_pass: 3}
bppo:
  learning_rate: 1.0e-3
  schedule: linear
  epochs: 3
  batch_size: 2
  # Pairs have only hard labels, which would blur the teacher's probabilities.
  verdict_weight: 8
  teacher_share: 1
  save_every: 500
  log_every: 100
grpo: {learning_rate: 1.0e-5, schedule: linear, max_steps: 20, batch_size: 16, samples: 64, kl: 0.3, save_every: 10, log_every: 1}
