"""The host: looking at it, installing on it, proving it, and putting it back."""
