"""What the ops over frames and labels share: lengths, labels, padding and CTC's lattice."""
