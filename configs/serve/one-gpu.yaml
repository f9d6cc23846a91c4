# Everything on one 80 GB GPU. The auditor and the judge are two adapters on one base.
gpu_gib: 78
engines:
  text:
    model: Qwen/Qwen2.5-7B-Instruct
    port: 8001
    gpus: [0]
    adapters: {auditor: models/auditor, judge: models/judge}
    size: {billion_weights: 7.62, cache_bytes_per_token: 57344, overhead_gib: 4}
    options:
      gpu-memory-utilization: 0.3
      max-model-len: 8192
      max-num-seqs: 32
      max-num-batched-tokens: 4096
      max-loras: 2
      max-lora-rank: 64
      enable-prefix-caching: true
      enable-prompt-tokens-details: true
  small:
    model: Qwen/Qwen3-VL-2B-Instruct
    port: 8002
    gpus: [0]
    size: {billion_weights: 2.13, cache_bytes_per_token: 114688, overhead_gib: 3.5}
    options:
      gpu-memory-utilization: 0.14
      max-model-len: 8192
      max-num-seqs: 8
      max-num-batched-tokens: 4096
      limit-mm-per-prompt: {image: 6, video: 0}
      mm-processor-kwargs: {max_pixels: 921600}
  medium:
    model: Qwen/Qwen3-VL-4B-Instruct
    port: 8003
    gpus: [0]
    size: {billion_weights: 4.44, cache_bytes_per_token: 147456, overhead_gib: 3.5}
    options:
      gpu-memory-utilization: 0.2
      max-model-len: 8192
      max-num-seqs: 8
      max-num-batched-tokens: 4096
      limit-mm-per-prompt: {image: 6, video: 0}
      mm-processor-kwargs: {max_pixels: 921600}
  large:
    model: Qwen/Qwen3-VL-8B-Instruct
    port: 8004
    gpus: [0]
    size: {billion_weights: 8.77, cache_bytes_per_token: 147456, overhead_gib: 3.5}
    options:
      gpu-memory-utilization: 0.3
      max-model-len: 8192
      max-num-seqs: 8
      max-num-batched-tokens: 4096
      limit-mm-per-prompt: {image: 6, video: 0}
      mm-processor-kwargs: {max_pixels: 921600}
