# bfloat16 LoRA on the auditor's base, for one 80 GB GPU. The learning rates are untuned starting points.
name: 7b
model: Qwen/Qwen2.5-7B-Instruct
precision: bfloat16
gradient_checkpointing: true
high_routed_low: 0.01
limits: {context: 4096, task: 32, step: 256, answer: 16}
lora: {rank: 32, alpha: 64}
data: {train: 12000, calibration: 2400, debates_per_pass: 8}
bppo: {learning_rate: 1.0e-4, schedule: cosine, batch_size: 8, verdict_weight: 8, teacher_share: 0.7}
grpo: {learning_rate: 5.0e-6, max_steps: 100, batch_size: 16, samples: 64, kl: 0.3, save_every: 20, log_every: 1}
