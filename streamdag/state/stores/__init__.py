"""The built-in state stores."""
