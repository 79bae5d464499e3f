"""What a solver asks of a tensor: each mode's normal equations, and a model's error."""
