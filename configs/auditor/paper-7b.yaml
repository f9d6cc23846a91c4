# The published settings: `think`, a full fine-tune. Launch with configs/accelerate/fsdp.yaml.
name: paper-7b
model: Qwen/Qwen2.5-7B-Instruct
format: think
precision: bfloat16
gradient_checkpointing: true
limits: {context: 8192, task: 1024, step: 1024, answer: 1024}
lora: null
data:
  path: ZBox008003/AFTraj
  # AFTraj names its own test split, and `think` is not calibrated.
  shares: {validation: 0.05, calibration: 0}
bppo:
  learning_rate: 5.0e-7
  schedule: cosine
  epochs: 3
  batch_size: 16
  beta: 0.1
  samples: 4
  temperature: 0.7
  top_p: 0.95
grpo:
  learning_rate: 1.0e-6
  epochs: 8
  batch_size: 32
  samples: 8
  samples_per_pass: 2
  temperature: 1.0
  kl: 0.001
  # Sharded processes must generate in step with each other, which TRL's own path sees to.
  share_prompt: false
