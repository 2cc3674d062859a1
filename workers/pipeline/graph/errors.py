"""The error for a model that contradicts itself."""

from farm.spec.errors import ModelError


def damaged(detail: str) -> ModelError:
    return ModelError(f"The model file is truncated or damaged: {detail}. Copy or export it again.")
