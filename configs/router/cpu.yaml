# SmolVLM in this process. The large tier is the medium one with a sharper image. Prices are billions of weights.
experts:
  small: {model: HuggingFaceTB/SmolVLM-256M-Instruct, price: 0.26, longest_edge: 512}
  medium: {model: HuggingFaceTB/SmolVLM-500M-Instruct, price: 0.51, longest_edge: 512}
  large: {model: HuggingFaceTB/SmolVLM-500M-Instruct, price: 0.51, longest_edge: 1024}
# The price is for a judge given as --judge. A count of the votes is free.
judge: {model: count, price: 0.135}
debate: {rounds: 4, deadline: 300}
max_assessment_tokens: 96
max_answer_tokens: 48
