# The quickstart's auditor, merged, on a CPU build of vLLM.
engines:
  auditor:
    model: models/auditor
    port: 8001
    options:
      served-model-name: auditor
      dtype: float32
      max-model-len: 2048
      max-num-seqs: 8
      # Only whole blocks are cached, and a CPU's default of 128 tokens is longer than many steps.
      block-size: 32
      enforce-eager: true
      enable-prefix-caching: true
      enable-prompt-tokens-details: true
