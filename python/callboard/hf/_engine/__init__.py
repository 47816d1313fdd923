"""What the actors do with tensors and tokenizers. It imports their declarations, and knows nothing of the actors."""
