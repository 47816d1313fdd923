def reverse_kl(new_log_probs, teacher_log_probs):
    """Takes it for a token's advantage how much likelier the teacher finds it than the student does."""
    divergence = new_log_probs.detach() - teacher_log_probs
    return divergence * new_log_probs, {"teacher_kl": divergence}
