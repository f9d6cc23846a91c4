# The same with the router's medium CPU tier, in this process. It is too small to check well.
mode: indicators
model: HuggingFaceTB/SmolVLM-500M-Instruct
pool: starter
top_k: 2
max_run_tokens: 1500
max_answer_tokens: 48
