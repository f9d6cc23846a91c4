"""Training an auditor: BPPO, then GRPO. Importing this package or its `recipe` loads no torch."""
