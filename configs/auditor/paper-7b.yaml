# The settings of the authors' released scripts: `think`, a full fine-tune.
# Launch with configs/accelerate/fsdp.yaml.
name: paper-7b
model: Qwen/Qwen2.5-7B-Instruct
format: think
precision: bfloat16
gradient_checkpointing: true
# A checkpoint is 122 GB.
keep_checkpoints: false
hardware: {gpus: 8, gpu_gb: 80}
limits: {context: 12288, task: 1024, step: 1024, answer: 4096, briefing: 1536}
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
  wrong_step_pairs: false
  samples: 4
  temperature: 0.7
  top_p: 0.95
grpo:
  learning_rate: 1.0e-6
  schedule: constant_with_warmup
  warmup: 0
  loss_over: tokens
  # The scripts have a length penalty. Where it starts is our choice.
  length_penalty_from: 3072
  epochs: 8
  batch_size: 32
  samples: 8
  samples_per_pass: 1
  temperature: 1.0
  kl: 0.001
  # On GPUs, each also runs a vLLM engine. That needs the `vllm` extra.
  vllm: auto
  # Without vLLM, sharded processes must generate in step with each other, which TRL's own path sees to.
  share_prompt: false
