# Eight GPUs on one machine. For more, pass --num_machines, --num_processes, --machine_rank and
# --main_process_ip to `accelerate launch`.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
mixed_precision: bf16
num_machines: 1
num_processes: 8
machine_rank: 0
rdzv_backend: static
same_network: true
use_cpu: false
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_reshard_after_forward: true
  fsdp_offload_params: false
  fsdp_cpu_ram_efficient_loading: false
  # Whole weights, so that a checkpoint loads as an auditor.
  fsdp_state_dict_type: FULL_STATE_DICT
