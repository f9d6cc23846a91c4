# Four 80 GB GPUs. The auditor and the judge are merged models, each with a GPU of its own.
gpu_gib: 78
engines:
  auditor:
    model: models/auditor
    port: 8001
    gpus: [0]
    size: {billion_weights: 7.62, cache_bytes_per_token: 57344, overhead_gib: 5}
    options:
      served-model-name: auditor
      dtype: bfloat16
      gpu-memory-utilization: 0.9
      max-model-len: 8192
      enable-prefix-caching: true
      enable-prompt-tokens-details: true
  judge:
    model: models/judge
    port: 8005
    gpus: [1]
    size: {billion_weights: 7.62, cache_bytes_per_token: 57344, overhead_gib: 5}
    options: {served-model-name: judge, dtype: bfloat16, gpu-memory-utilization: 0.9, max-model-len: 8192}
  small:
    model: Qwen/Qwen3-VL-2B-Instruct
    port: 8002
    gpus: [2]
    size: {billion_weights: 2.13, cache_bytes_per_token: 114688, overhead_gib: 6}
    options: {gpu-memory-utilization: 0.4, max-model-len: 16384, limit-mm-per-prompt: {image: 6, video: 0}}
  medium:
    model: Qwen/Qwen3-VL-4B-Instruct
    port: 8003
    gpus: [2]
    size: {billion_weights: 4.44, cache_bytes_per_token: 147456, overhead_gib: 6}
    options: {gpu-memory-utilization: 0.5, max-model-len: 16384, limit-mm-per-prompt: {image: 6, video: 0}}
  large:
    model: Qwen/Qwen3-VL-8B-Instruct
    port: 8004
    gpus: [3]
    size: {billion_weights: 8.77, cache_bytes_per_token: 147456, overhead_gib: 6}
    options: {gpu-memory-utilization: 0.9, max-model-len: 16384, limit-mm-per-prompt: {image: 6, video: 0}}
