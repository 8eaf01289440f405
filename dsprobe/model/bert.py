"""Which models have the fast pass of `encoder.py`."""

from transformers import PretrainedConfig


def has_fast_pass(config: PretrainedConfig) -> bool:
    """Whether `encoder.encode`, the forward pass without padding, computes what this model does."""
    is_absolute = getattr(config, "position_embedding_type", "absolute") == "absolute"
    return config.model_type == "bert" and is_absolute and not config.is_decoder
