"""Names that a user's size or term cannot have. Sizes are flat fields beside these, in bodies and in tables."""

from tasktime.domain.conditions import Conditions

FIELD_NAMES = frozenset(
    """
    task_type task_args model variant dtype execution_dtype quantize_bits quantization_config gpu_name gpu_vram min_vram
    completion_tokens max_new_tokens context_tokens reasoning_tokens extra_sizes
    worker status error duration_seconds started_at finished_at load_seconds wait_seconds
    estimated_seconds timeout_seconds sample_id source log_position
    task_id fee group_id required_models reference max_attempts candidates jobs free_in_seconds
    """.split()
) | frozenset(Conditions.__struct_fields__)

TERM_NAMES = frozenset({"constant", "model_switch", "curvature", "cache", "in_flight", "worker"})
