"""Reading torch's pickles without running any of their code."""

from pathlib import Path
from typing import Any

import torch

from dsprobe.runtime.errors import UserError, first_line

WITHOUT_STATE = "To probe without that state, add --set trials.optimizer_state=estimated."


class Inert:
    """Stands in for every class and function that a pickle names. It only keeps what it was given."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def load_inert(path: Path) -> Any:
    """What `torch.save` wrote, with an `Inert` for every object but tensors, containers and plain values."""
    try:
        named = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        with torch.serialization.safe_globals([(Inert, name) for name in named]):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except Exception as error:  # Zip, pickle and torch errors share no base class.
        is_code = "eights" in str(error) and "only" in str(error)  # "Weights only", or "weights_only"
        cause = "it holds pickled code" if is_code else first_line(error)
        raise UserError(f"{path} cannot be read: {cause:.200}. {WITHOUT_STATE}") from error
