"""From streams with any schedule back to a lowering: whole kernels, and tensors that share no bytes."""
