# SmolLM2-135M on simulated debates, on two CPU cores.
name: small
model: HuggingFaceTB/SmolLM2-135M-Instruct
high_routed_low: 0.01
lora: {rank: 16, alpha: 128, top_layers: 20}
data: {train: 1200, calibration: 1200, debates_per_pass: 3}
bppo: {learning_rate: 5.0e-4, schedule: linear, batch_size: 1, text_weight: 0.3, log_every: 20}
grpo: {learning_rate: 1.0e-5, schedule: linear, max_steps: 16, batch_size: 4, samples: 6, temperature: 1.2, save_every: 8, log_every: 1}
