from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


def reverse_kl(new_log_probs: Tensor, teacher_log_probs: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
    """A token's advantage is how much likelier the teacher finds it than the student does."""
    gap = new_log_probs.detach() - teacher_log_probs
    return gap * new_log_probs, {"teacher_kl": gap}
