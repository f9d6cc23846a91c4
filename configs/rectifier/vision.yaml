# The router's medium tier checks each message, so a fleet that routes needs no other model to rectify.
mode: indicators
model: Qwen/Qwen3-VL-4B-Instruct
base_url: http://127.0.0.1:8003/v1
pool: starter
max_run_tokens: 5000
