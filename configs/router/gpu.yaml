# Qwen3-VL and a trained judge on the engines of configs/serve. Prices are billions of weights.
experts:
  small: &qwen
    model: Qwen/Qwen3-VL-2B-Instruct
    base_url: http://127.0.0.1:8002/v1
    price: 2.13
    coordinates: thousandths
    max_images: 6
    longest_edge: 1280
  medium: {<<: *qwen, model: Qwen/Qwen3-VL-4B-Instruct, base_url: "http://127.0.0.1:8003/v1", price: 4.44}
  large: {<<: *qwen, model: Qwen/Qwen3-VL-8B-Instruct, base_url: "http://127.0.0.1:8004/v1", price: 8.77}
judge: {model: judge, base_url: "http://127.0.0.1:8001/v1", price: 7.62}
debate: {rounds: 4, deadline: 60}
