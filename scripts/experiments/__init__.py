"""The numerical experiments behind the figures of docs/methods.md."""
